"""What SAC, TQC and CrossQ share: a squashed Gaussian actor, and the temperature of its entropy."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.continuous import ContinuousAgent, ContinuousConfig, Noise
from vibe_rl.algorithms.common.off_policy import OffPolicy
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import SquashedGaussian
from vibe_rl.nn.encoders import Encoded, Inputs
from vibe_rl.nn.gsde import held_noise, state_dependent
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.options import option
from vibe_rl.types import Metrics, PolicyOutputs, PyTree

LOG_STD_RANGE = (-20.0, 2.0)
_SDE_LIMIT = 2.0  # Of a mean under gSDE. Beyond it, tanh is too flat for the noise to act.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftConfig(ContinuousConfig):
    alpha_lr: float = option(3e-4, "The temperature's learning rate", at_least=0)
    init_alpha: float = option(1.0, "First temperature", above=0)
    autotune_alpha: bool = option(True, "Tune the temperature towards target_entropy")
    target_entropy: float | None = option(None, "With none, minus the number of action entries")
    use_sde: bool = option(False, "Explore by noise that depends on the state (gSDE)")
    sde_sample_freq: int | None = option(
        None, "Steps that gSDE keeps its noise; with none, until the next burst", at_least=1
    )
    log_std_init: float = option(
        -3.0, "First log deviation of gSDE's weights", at_least=-20, at_most=5
    )
    use_expln: bool = option(False, "Let gSDE's deviations grow only slowly above 1")
    use_sde_at_warmup: bool = option(False, "Act with gSDE in the warm-up, and not at random")


class SoftAgent(ContinuousAgent):
    config: SoftConfig
    gauges: ClassVar[tuple[str, ...]] = ("alpha",)

    def distribution(self, actor: PyTree, inputs: Inputs) -> SquashedGaussian:
        """The actor's distribution over actions in (-1, 1)."""
        mean, log_std = jnp.split(actor(inputs), 2, axis=1)
        return SquashedGaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: Noise | None
    ) -> tuple[jax.Array, jax.Array | None]:
        inputs = self.inputs(policy.normalizer, obs)
        if noise is None:
            return self.distribution(policy.network, inputs).mode(), None
        return self.explored(policy, memory, self.draw(policy.network, inputs, noise), noise)

    def sample_policy(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, key: jax.Array
    ) -> tuple[jax.Array, None]:
        return self.policy_outputs(policy, memory, obs).distribution.sample(key), None

    def policy_outputs(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        return PolicyOutputs(self.distribution(policy.network, self.inputs(policy.normalizer, obs)))

    def first_temperature(self) -> tuple[jax.Array, PyTree]:
        """The logarithm of alpha, and its optimiser's state."""
        log_alpha = jnp.log(jnp.asarray(self.config.init_alpha, jnp.float32))
        return log_alpha, named_optimizer("adam", self.config.alpha_lr).init(log_alpha)

    def temperature_step(
        self, log_alpha: jax.Array, opt_state: PyTree, actor_metrics: Metrics, share: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Descend log_alpha (entropy - target), at this `share` of the learning rate."""
        config = self.config
        if not config.autotune_alpha:
            return log_alpha, opt_state
        if "entropy" not in actor_metrics:
            raise UsageError("actor_loss must give the metric entropy, which tunes alpha.")
        target = -self.action_size if config.target_entropy is None else config.target_entropy
        # The temperature is no weight, so it keeps Adam and has no decay, whatever the settings.
        optimizer = named_optimizer("adam", share * config.alpha_lr)
        gradient = jnp.mean(actor_metrics["entropy"]) - target
        change, opt_state = optimizer.update(gradient, opt_state, log_alpha)
        return log_alpha + change, opt_state

    @property
    def unused_settings(self) -> tuple[str, ...]:
        # The temperature's rate follows the schedule under any optimiser.
        return tuple(name for name in super().unused_settings if name != "lr_schedule")

    @property
    def warm_start_sources(self) -> dict[str, str]:
        tuned = ["log_alpha"] if self.config.autotune_alpha else []
        paths = (f"learner.training.{name}" for name in ("critics", *tuned))
        return super().warm_start_sources | {path: path for path in paths}

    # The rest is gSDE, whose noise lasts no longer than a rollout.

    @property
    def rollout_steps(self) -> int:
        hold = self.config.sde_sample_freq if self.config.use_sde else None
        return max(super().rollout_steps, hold or 1)

    @property
    def holds_noise(self) -> bool:
        return self.config.use_sde

    @property
    def random_in_warm_up(self) -> bool:
        return not (self.config.use_sde and self.config.use_sde_at_warmup)

    @property
    def actor_outputs(self) -> int:
        """Those of the network that `with_sde` takes. Under gSDE they are only the means."""
        return self.action_size if self.config.use_sde else 2 * self.action_size

    def with_sde(self, actor: PyTree) -> PyTree:
        """`actor`, with any noise that `use_sde` asks for."""
        config = self.config
        if not config.use_sde:
            return actor
        features, log_std = self._sde_matrix[0], config.log_std_init
        return state_dependent(
            actor, features, log_std, learns_features=True, limit=_SDE_LIMIT, expln=config.use_expln
        )

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> Noise:
        config, noise = self.config, super().noise(key, shape)
        if not config.use_sde:
            return noise
        key, matrix = jax.random.fold_in(key, 2), self._sde_matrix
        return noise._replace(matrices=held_noise(key, shape, matrix, config.sde_sample_freq))

    def draw(self, actor: PyTree, inputs: Inputs, noise: Noise) -> jax.Array:
        """The actor's own sample, while it trains."""
        if noise.matrices is None:
            return self.distribution(actor, inputs).from_noise(noise.own)
        if isinstance(actor, Encoded):
            actor, inputs = actor.head, actor.encoder(inputs)  # type: ignore[arg-type]
        if not hasattr(actor, "from_noise"):
            raise UsageError("algo.use_sde needs the actor that the built-in make_actor gives.")
        return jnp.tanh(actor.from_noise(inputs, noise.matrices))

    @property
    def _sde_matrix(self) -> tuple[int, int]:
        return (self.encoded_size, *self.config.hidden_sizes)[-1], self.action_size

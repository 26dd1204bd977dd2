"""What SAC, TQC and CrossQ share: a squashed Gaussian actor, and the temperature of its entropy."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.continuous import ContinuousAgent, ContinuousConfig, Noise
from vibe_rl.algorithms.common.off_policy import OffPolicy
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import SquashedGaussian
from vibe_rl.nn.encoders import Inputs
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.options import option
from vibe_rl.types import Metrics, PolicyOutputs, PyTree

LOG_STD_RANGE = (-20.0, 2.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftConfig(ContinuousConfig):
    alpha_lr: float = option(3e-4, "The temperature's learning rate", at_least=0)
    init_alpha: float = option(1.0, "First temperature", above=0)
    autotune_alpha: bool = option(True, "Tune the temperature towards target_entropy")
    target_entropy: float | None = option(None, "With none, minus the number of action entries")


class SoftAgent(ContinuousAgent):
    config: SoftConfig
    gauges: ClassVar[tuple[str, ...]] = ("alpha",)

    def distribution(self, actor: PyTree, inputs: Inputs) -> SquashedGaussian:
        """The actor's distribution over actions in (-1, 1)."""
        mean, log_std = jnp.split(actor(inputs), 2, axis=1)
        return SquashedGaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def draw(self, actor: PyTree, inputs: Inputs, noise: Noise) -> jax.Array:
        """The actor's own sample, while it trains."""
        return self.distribution(actor, inputs).from_noise(noise.own)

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

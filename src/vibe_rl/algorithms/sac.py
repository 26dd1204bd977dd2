"""Soft actor-critic with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.off_policy import (
    OffPolicy,
    OffPolicyAgent,
    OffPolicyConfig,
    OffPolicyLearner,
    ReplayBatch,
)
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.algorithms.losses import td_target
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import SquashedGaussian
from vibe_rl.nn.encoders import Encoded, Inputs, with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.spaces.actions import action_size, bounded
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition

__all__ = ["SAC", "SACConfig"]

LOG_STD_RANGE = (-20.0, 2.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(OffPolicyConfig):
    """SAC's hyperparameters. The bounds of the actions come from the action space."""

    hidden_sizes: tuple[int, ...] = option((256, 256), "Widths of the hidden layers", at_least=1)
    actor_lr: float = option(3e-4, "The actor's learning rate", at_least=0)
    critic_lr: float = option(3e-4, "The critics' learning rate", at_least=0)
    alpha_lr: float = option(3e-4, "The temperature's learning rate", at_least=0)
    batch_size: int = option(256, "Transitions in a gradient step", at_least=1)
    tau: float = option(0.005, "How far the targets move in a gradient step", above=0, at_most=1)
    init_alpha: float = option(1.0, "First temperature", above=0)
    autotune_alpha: bool = option(True, "Tune the temperature towards target_entropy")
    target_entropy: float | None = option(None, "With none, minus the number of action entries")


class SACTraining(NamedTuple):
    critics: PyTree  # A pair of MLPs, behind one encoder if the actor has one.
    targets: PyTree
    log_alpha: jax.Array
    actor_optimizer: PyTree  # Its state, as below. These names are part of the checkpoint format.
    critic_optimizer: PyTree
    alpha_optimizer: PyTree


class SAC(OffPolicyAgent):
    """Learns a stochastic actor from replay, for the most reward and entropy together."""

    config: SACConfig
    gauges: ClassVar[tuple[str, ...]] = ("alpha",)
    actions: ClassVar[str] = "bounded Box"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Box) and bool(bounded(action_space).all())

    @property
    def action_size(self) -> int:
        """The entries of one action."""
        return action_size(self.task.action_space)

    def make_actor(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, 2 * action_size]: the means, then the log deviations."""
        sizes = [self.encoded_size, *self.config.hidden_sizes, 2 * self.action_size]
        return uniform_mlp(sizes, self.config.activation, key=key)

    def make_critic(self, key: jax.Array) -> PyTree:
        """One of the two critics, from [B, encoded_size + action_size] to [B, 1]."""
        sizes = [self.encoded_size + self.action_size, *self.config.hidden_sizes, 1]
        return uniform_mlp(sizes, self.config.activation, key=key)

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser of the actor or of the critics, for its current learning rate."""
        config = self.config
        eps = 1e-8 if config.optimizer_eps is None else config.optimizer_eps
        return named_optimizer(config.optimizer, lr, eps=eps, weight_decay=config.weight_decay)

    def init(self, key: jax.Array) -> AgentState:
        config, (actor_key, *keys) = self.config, jax.random.split(key, 3)
        inputs, actions = self.encoded_size, self.action_size
        actor = checked_network(self.make_actor(actor_key), "make_actor", inputs, 2 * actions)
        one, two = map(self.make_critic, keys)
        checked_network(one, "make_critic", inputs + actions, 1)
        actor = with_encoder(self.make_encoder(actor_key), actor)
        critics = with_encoder(self.make_encoder(keys[0]), (one, two))
        log_alpha = jnp.log(jnp.asarray(config.init_alpha, jnp.float32))
        training = SACTraining(
            critics,
            jax.tree.map(jnp.copy, critics),
            log_alpha,
            init_optimizer(self.optimizer(config.actor_lr), actor),
            init_optimizer(self.optimizer(config.critic_lr), critics),
            named_optimizer("adam", config.alpha_lr).init(log_alpha),
        )
        epsilon = jnp.float32(self.warming_up(jnp.float32(0)))
        policy = OffPolicy(actor, self.make_normalizer(), epsilon)
        return AgentState(policy, OffPolicyLearner(training, self.make_replay(), jnp.int32(0)))

    def distribution(self, actor: PyTree, inputs: Inputs) -> SquashedGaussian:
        """The actor's distribution over actions in (-1, 1)."""
        mean, log_std = jnp.split(actor(inputs), 2, axis=1)
        return SquashedGaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))

    def q_values(self, critics: PyTree, inputs: Any, action: jax.Array) -> jax.Array:
        """Each critic's value of `action`, [2, B]."""
        if isinstance(critics, Encoded):
            critics, inputs = critics.head, critics.encoder(inputs)
        x = jnp.concatenate([inputs, action], axis=1)
        return jnp.stack([critic(x)[:, 0] for critic in critics])

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, self.action_size), jnp.float32)

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        distribution = self.distribution(policy.network, self.inputs(policy.normalizer, obs))
        if noise is None:
            return distribution.mode(), None
        # Epsilon is 1 in the warm-up and 0 after it. The normal's own CDF makes the noise uniform.
        uniform = jax.lax.erf(noise * 0.5**0.5)
        return jnp.where(policy.epsilon > 0, uniform, distribution.from_noise(noise)), None

    def sample_policy(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, key: jax.Array
    ) -> tuple[jax.Array, None]:
        return self.policy_outputs(policy, memory, obs).distribution.sample(key), None

    def policy_outputs(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        return PolicyOutputs(self.distribution(policy.network, self.inputs(policy.normalizer, obs)))

    def targets(
        self,
        actor: PyTree,
        target_critics: PyTree,
        batch: ReplayBatch,
        alpha: jax.Array,
        noise: jax.Array,
    ) -> jax.Array:
        """r + gamma (min Q(s', a') - alpha log pi(a' | s')), for the a' that `noise` gives."""
        action, log_prob = self.distribution(actor, batch.next_inputs).with_log_prob(noise)
        next_q = self.q_values(target_critics, batch.next_inputs, action).min(axis=0)
        return td_target(batch.reward, next_q - alpha * log_prob, batch.terminated, batch.discount)

    def critic_loss(
        self, critics: PyTree, batch: ReplayBatch, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The critics' mean squared error, and metrics."""
        q = self.q_values(critics, batch.inputs, batch.action)
        errors = q - targets[None]
        return batch.mean(errors**2), {"q_mean": q, "td_error": jnp.abs(errors).mean(axis=0)}

    def actor_loss(
        self, actor: PyTree, batch: ReplayBatch, critics: PyTree, alpha: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The mean of alpha log pi(a | s) - min Q(s, a), and metrics. `entropy` tunes alpha."""
        action, log_prob = self.distribution(actor, batch.inputs).with_log_prob(noise)
        q = self.q_values(critics, batch.inputs, action).min(axis=0)
        return jnp.mean(alpha * log_prob - q), {"entropy": -log_prob.mean()}

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config = self.config
        state, steps_due = self.store(state, rollout, clock)
        share = decayed(1.0, config.lr_schedule, clock.progress)
        actor_optimizer = self.optimizer(share * config.actor_lr)
        critic_optimizer = self.optimizer(share * config.critic_lr)
        # The temperature is no weight, so it keeps Adam and has no decay, whatever the settings.
        alpha_optimizer = named_optimizer("adam", share * config.alpha_lr)
        target_entropy = (
            -self.action_size if config.target_entropy is None else config.target_entropy
        )

        def step(state: AgentState, index: jax.Array) -> tuple[AgentState, Metrics]:
            actor = state.policy.network
            critics, target_critics, log_alpha, actor_state, critic_state, alpha_state = (
                state.learner.training
            )
            batch = self.sample(state, jax.random.fold_in(key, index), clock)
            noise, next_noise = self.noise(batch.key, (2, config.batch_size))
            loss_key, actor_key = jax.random.split(jax.random.fold_in(batch.key, 2**30))
            batch, alpha = batch._replace(key=loss_key), jnp.exp(log_alpha)

            targets = self.targets(actor, target_critics, batch, alpha, next_noise)
            critics, critic_state, critic_loss, critic_metrics = gradient_step(
                critic_optimizer,
                critic_state,
                self.critic_loss,
                critics,
                batch,
                targets,
                key=batch.key,
            )
            actor, actor_state, actor_loss, actor_metrics = gradient_step(
                actor_optimizer,
                actor_state,
                self.actor_loss,
                actor,
                batch,
                critics,
                alpha,
                noise,
                key=actor_key,
            )
            if config.autotune_alpha:
                if "entropy" not in actor_metrics:
                    raise UsageError("actor_loss must give the metric entropy, which tunes alpha.")
                # The gradient of log_alpha (entropy - target): too little entropy raises alpha.
                gradient = jnp.mean(actor_metrics["entropy"]) - target_entropy
                change, alpha_state = alpha_optimizer.update(gradient, alpha_state, log_alpha)
                log_alpha += change

            target_critics = optax.incremental_update(critics, target_critics, config.tau)
            opt_states = actor_state, critic_state, alpha_state
            training = SACTraining(critics, target_critics, log_alpha, *opt_states)
            metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss}
            metrics |= critic_metrics | actor_metrics
            return self.next_state(state, actor, training, batch, metrics), metrics

        state, metrics = repeat(step, state, steps_due)
        policy = state.policy._replace(epsilon=jnp.float32(self.warming_up(clock.step)))
        metrics["alpha"] = jnp.exp(state.learner.training.log_alpha)
        return state._replace(policy=policy), metrics

    @property
    def unused_settings(self) -> tuple[str, ...]:
        # The temperature's rate follows the schedule under any optimiser.
        return tuple(name for name in super().unused_settings if name != "lr_schedule")

    @property
    def warm_start_sources(self) -> dict[str, str]:
        tuned = ["log_alpha"] if self.config.autotune_alpha else []
        paths = (f"learner.training.{name}" for name in ("critics", "targets", *tuned))
        return super().warm_start_sources | {path: path for path in paths}

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(self.min_budget, self.make_actor, self.make_critic)

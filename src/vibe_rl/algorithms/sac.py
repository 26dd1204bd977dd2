"""Soft actor-critic with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.continuous import Noise
from vibe_rl.algorithms.common.off_policy import ReplayBatch
from vibe_rl.algorithms.common.soft import SoftAgent, SoftConfig
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.algorithms.losses import td_target
from vibe_rl.errors import UsageError
from vibe_rl.nn.encoders import Encoded, Inputs
from vibe_rl.nn.gsde import held_noise, state_dependent
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

__all__ = ["SAC", "SACConfig"]

_SDE_LIMIT = 2.0  # Of a mean under gSDE. Beyond it, tanh is too flat for the noise to act.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(SoftConfig):
    """SAC's hyperparameters. The bounds of the actions come from the action space."""

    tau: float = option(0.005, "How far the targets move in a gradient step", above=0, at_most=1)
    use_sde: bool = option(False, "Explore by noise that depends on the state (gSDE)")
    sde_sample_freq: int | None = option(
        None, "Steps that gSDE keeps its noise; with none, until the next burst", at_least=1
    )
    log_std_init: float = option(
        -3.0, "First log deviation of gSDE's weights", at_least=-20, at_most=5
    )


class SACTraining(NamedTuple):
    critics: PyTree  # A tuple of MLPs, behind one encoder if the actor has one.
    targets: PyTree
    log_alpha: jax.Array
    actor_optimizer: PyTree  # Its state, as below. These names are part of the checkpoint format.
    critic_optimizer: PyTree
    alpha_optimizer: PyTree


class SAC(SoftAgent):
    """Learns a stochastic actor from replay, for the most reward and entropy together."""

    config: SACConfig

    @property
    def n_critics(self) -> int:
        """How many times `init` calls `make_critic`."""
        return 2

    def make_actor(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, 2 * action_size]: the means, then the log deviations."""
        config, sizes = self.config, [self.encoded_size, *self.config.hidden_sizes]
        if not config.use_sde:
            return uniform_mlp([*sizes, 2 * self.action_size], config.activation, key=key)
        means = uniform_mlp([*sizes, self.action_size], config.activation, key=key)
        return state_dependent(
            means, sizes[-1], config.log_std_init, learns_features=True, limit=_SDE_LIMIT
        )

    def init(self, key: jax.Array) -> AgentState:
        actor, critics = self.networks(key, 2 * self.action_size, self.n_critics)
        log_alpha, alpha_state = self.first_temperature()
        training = SACTraining(
            critics,
            jax.tree.map(jnp.copy, critics),
            log_alpha,
            init_optimizer(self.optimizer(self.config.actor_lr), actor),
            init_optimizer(self.optimizer(self.config.critic_lr), critics),
            alpha_state,
        )
        return self.initial_state(actor, training)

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

        def step(state: AgentState, index: jax.Array) -> tuple[AgentState, Metrics]:
            actor = state.policy.network
            critics, target_critics, log_alpha, actor_state, critic_state, alpha_state = (
                state.learner.training
            )
            batch = self.sample(state, jax.random.fold_in(key, index), clock)
            noise, next_noise = self.normal(batch.key, 2, config.batch_size)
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
            log_alpha, alpha_state = self.temperature_step(
                log_alpha, alpha_state, actor_metrics, share
            )
            target_critics = optax.incremental_update(critics, target_critics, config.tau)
            opt_states = actor_state, critic_state, alpha_state
            training = SACTraining(critics, target_critics, log_alpha, *opt_states)
            metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss}
            metrics |= critic_metrics | actor_metrics
            return self.next_state(state, actor, training, batch, metrics), metrics

        state, metrics = repeat(step, state, steps_due)
        metrics["alpha"] = jnp.exp(state.learner.training.log_alpha)
        return self.past_warm_up(state, clock), metrics

    @property
    def warm_start_sources(self) -> dict[str, str]:
        targets = "learner.training.targets"
        return super().warm_start_sources | {targets: targets}

    # The rest is gSDE, whose noise lasts no longer than a rollout.

    @property
    def rollout_steps(self) -> int:
        hold = self.config.sde_sample_freq if self.config.use_sde else None
        return max(super().rollout_steps, hold or 1)

    @property
    def holds_noise(self) -> bool:
        return self.config.use_sde

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> Noise:
        config, noise = self.config, super().noise(key, shape)
        if not config.use_sde:
            return noise
        matrix = (self.encoded_size, *config.hidden_sizes)[-1], self.action_size
        key = jax.random.fold_in(key, 2)
        return noise._replace(matrices=held_noise(key, shape, matrix, config.sde_sample_freq))

    def draw(self, actor: PyTree, inputs: Inputs, noise: Noise) -> jax.Array:
        if noise.matrices is None:
            return super().draw(actor, inputs, noise)
        if isinstance(actor, Encoded):
            actor, inputs = actor.head, actor.encoder(inputs)  # type: ignore[arg-type]
        if not hasattr(actor, "from_noise"):
            raise UsageError("algo.use_sde needs the actor that SAC.make_actor builds.")
        return jnp.tanh(actor.from_noise(inputs, noise.matrices))

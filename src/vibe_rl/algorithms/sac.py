"""Soft actor-critic with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.off_policy import ReplayBatch
from vibe_rl.algorithms.common.soft import SoftAgent, SoftConfig
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

__all__ = ["SAC", "SACConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(SoftConfig):
    """SAC's hyperparameters. The bounds of the actions come from the action space."""

    tau: float = option(0.005, "How far the targets move in a gradient step", above=0, at_most=1)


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
        return self.config.n_critics

    def make_actor(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, 2 * action_size]: the means, then the log deviations."""
        sizes = [self.encoded_size, *self.config.hidden_sizes, self.actor_outputs]
        return self.with_sde(uniform_mlp(sizes, self.config.activation, key=key))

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

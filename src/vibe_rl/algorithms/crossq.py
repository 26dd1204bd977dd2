"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.off_policy import ReplayBatch
from vibe_rl.algorithms.common.soft import SoftAgent, SoftConfig
from vibe_rl.algorithms.common.updates import alternate, gradient_step, init_optimizer
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.norms import batch_renorm_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PyTree, Transition

__all__ = ["CrossQ", "CrossQConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossQConfig(SoftConfig):
    """CrossQ's hyperparameters. The bounds of the actions come from the action space."""

    batch_size: int = option(256, "Transitions in a gradient step", at_least=2)
    actor_lr: float = option(1e-3, "The actor's learning rate", at_least=0)
    critic_lr: float = option(1e-3, "The critics' learning rate", at_least=0)
    alpha_lr: float = option(1e-3, "The temperature's learning rate", at_least=0)
    policy_delay: int = option(
        3, "Gradient steps of the critics for each of the actor", at_least=1, at_most=1000
    )
    batch_norm_momentum: float = option(
        0.99, "Share of the running statistics that a gradient step keeps", at_least=0, at_most=1
    )
    renorm_warmup_steps: int = option(
        100_000, "A network's gradient steps with plain batch norm", at_least=0, at_most=2**24
    )


class CrossQTraining(NamedTuple):
    critics: PyTree  # A tuple, behind one encoder if the actor has one.
    log_alpha: jax.Array
    actor_optimizer: PyTree  # Its state, as below. These names are part of the checkpoint format.
    critic_optimizer: PyTree
    alpha_optimizer: PyTree
    steps_owed: jax.Array  # Those that are due, but too few to make up `policy_delay`.


class CrossQ(SoftAgent):
    """Learns from few steps, as its critics bootstrap from themselves and not from slow copies."""

    config: CrossQConfig

    def make_actor(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, 2 * action_size]: the means, then the log deviations."""
        sizes = [self.encoded_size, *self.config.hidden_sizes, self.actor_outputs]
        return self.with_sde(self._network(sizes, key))

    def make_critic(self, key: jax.Array) -> PyTree:
        hidden = self.config.critic_layers
        return self._network([self.encoded_size + self.action_size, *hidden, 1], key)

    def _network(self, sizes: list[int], key: jax.Array) -> PyTree:
        config = self.config
        momentum, warmup = config.batch_norm_momentum, config.renorm_warmup_steps
        return batch_renorm_mlp(sizes, config.activation, momentum, warmup, key=key)

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """Adam has the paper's short memory of gradients."""
        return self.configured_optimizer(lr, b1=0.5)

    def init(self, key: jax.Array) -> AgentState:
        actor, critics = self.networks(key, 2 * self.action_size, self.config.n_critics)
        log_alpha, alpha_state = self.first_temperature()
        training = CrossQTraining(
            critics,
            log_alpha,
            init_optimizer(self.optimizer(self.config.actor_lr), actor),
            init_optimizer(self.optimizer(self.config.critic_lr), critics),
            alpha_state,
            jnp.int32(0),
        )
        return self.initial_state(actor, training)

    def critic_loss(
        self, critics: PyTree, batch: ReplayBatch, actor: PyTree, alpha: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The mean squared error against r + gamma (min Q(s', a') - alpha log pi), and metrics.

        (s, a) and (s', a') pass through the critics as one batch, so that both are normalised by
        the same statistics. No gradient flows through the second half's values.
        """
        next_action, log_prob = self.distribution(actor, batch.next_inputs).with_log_prob(noise)
        now, then = (batch.inputs, batch.action), (batch.next_inputs, next_action)
        both = jax.tree.map(lambda *halves: jnp.concatenate(halves), now, then)
        q, next_q = jnp.split(self.q_values(critics, *both), 2, axis=1)
        soft = jax.lax.stop_gradient(next_q.min(axis=0)) - alpha * log_prob
        errors = q - td_target(batch.reward, soft, batch.terminated, batch.discount)[None]
        return batch.mean(errors**2), {"q_mean": q, "td_error": jnp.abs(errors).mean(axis=0)}

    def actor_loss(
        self, actor: PyTree, batch: ReplayBatch, critics: PyTree, alpha: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """As SAC's. The critics normalise by their running statistics here."""
        action, log_prob = self.distribution(actor, batch.inputs).with_log_prob(noise)
        q = self.q_values(critics, batch.inputs, action).min(axis=0)
        return jnp.mean(alpha * log_prob - q), {"entropy": -log_prob.mean()}

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config = self.config
        state, steps_due = self.store(state, rollout, clock)
        share = decayed(1.0, config.lr_schedule, clock.progress)

        def critic_step(state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
            training, batch = state.learner.training, self.sample(state, key, clock)
            critics, opt_state, loss, metrics = gradient_step(
                self.optimizer(share * config.critic_lr),
                training.critic_optimizer,
                self.critic_loss,
                training.critics,
                batch,
                state.policy.network,
                jnp.exp(training.log_alpha),
                self.normal(jax.random.fold_in(batch.key, 2**30), config.batch_size),
                key=batch.key,
            )
            training = training._replace(critics=critics, critic_optimizer=opt_state)
            state = self.next_state(state, state.policy.network, training, batch, metrics)
            return state, {"critic_loss": loss, **metrics}

        def actor_step(state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
            training, batch = state.learner.training, self.sample(state, key, clock)
            actor, opt_state, loss, metrics = gradient_step(
                self.optimizer(share * config.actor_lr),
                training.actor_optimizer,
                self.actor_loss,
                state.policy.network,
                batch,
                training.critics,
                jnp.exp(training.log_alpha),
                self.normal(jax.random.fold_in(batch.key, 2**30), config.batch_size),
                key=batch.key,
            )
            log_alpha, alpha_state = self.temperature_step(
                training.log_alpha, training.alpha_optimizer, metrics, share
            )
            training = training._replace(
                actor_optimizer=opt_state, log_alpha=log_alpha, alpha_optimizer=alpha_state
            )
            return self.with_networks(state, actor, training), {"actor_loss": loss, **metrics}

        rounds, owed = jnp.divmod(
            state.learner.training.steps_owed + steps_due, config.policy_delay
        )
        state, metrics = alternate(critic_step, config.policy_delay, actor_step, state, rounds, key)
        training = state.learner.training._replace(steps_owed=owed)
        state = self.with_networks(state, state.policy.network, training)
        return self.past_warm_up(state, clock), {**metrics, "alpha": jnp.exp(training.log_alpha)}

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(2 * self.min_budget, self.make_actor, self.make_critic)

"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.continuous import (
    ActionNoise,
    ContinuousAgent,
    ContinuousConfig,
    Noise,
)
from vibe_rl.algorithms.common.off_policy import OffPolicy, ReplayBatch
from vibe_rl.algorithms.common.updates import alternate, gradient_step, init_optimizer
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.encoders import Encoded, Inputs
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

__all__ = ["TD3", "TD3Config"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(ContinuousConfig):
    """TD3's hyperparameters. The bounds of the actions come from the action space."""

    actor_lr: float = option(1e-3, "The actor's learning rate", at_least=0)
    critic_lr: float = option(1e-3, "The critics' learning rate", at_least=0)
    action_noise: ActionNoise | None = option("gaussian", "Noise that training adds to each action")
    tau: float = option(0.005, "How far the targets move in an actor's step", above=0, at_most=1)
    policy_delay: int = option(
        2, "Gradient steps of the critics for each of the actor", at_least=1, at_most=1000
    )
    target_policy_noise: float = option(0.2, "Deviation of a target action's noise", at_least=0)
    target_noise_clip: float = option(0.5, "Largest size of that noise", at_least=0)


class TD3Training(NamedTuple):
    critics: PyTree  # A tuple of MLPs, behind one encoder if the actor has one.
    target_actor: PyTree
    target_critics: PyTree
    actor_optimizer: PyTree  # Its state, as below. These names are part of the checkpoint format.
    critic_optimizer: PyTree
    steps_owed: jax.Array  # Those that are due, but too few to make up `policy_delay`.


class TD3(ContinuousAgent):
    """Learns a deterministic actor from replay, by climbing the gradient of a critic."""

    config: TD3Config

    def make_actor(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, action_size]. An action is the tanh of that."""
        sizes = [self.encoded_size, *self.config.hidden_sizes, self.action_size]
        return uniform_mlp(sizes, self.config.activation, key=key)

    def init(self, key: jax.Array) -> AgentState:
        actor, critics = self.networks(key, self.action_size, self.config.n_critics)
        training = TD3Training(
            critics,
            jax.tree.map(jnp.copy, actor),
            jax.tree.map(jnp.copy, critics),
            init_optimizer(self.optimizer(self.config.actor_lr), actor),
            init_optimizer(self.optimizer(self.config.critic_lr), critics),
            jnp.int32(0),
        )
        return self.initial_state(actor, training)

    def action(self, actor: PyTree, inputs: Inputs) -> jax.Array:
        """The actor's choice, in (-1, 1)."""
        return jnp.tanh(actor(inputs))

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: Noise | None
    ) -> tuple[jax.Array, jax.Array | None]:
        action = self.action(policy.network, self.inputs(policy.normalizer, obs))
        return (action, None) if noise is None else self.explored(policy, memory, action, noise)

    def sample_policy(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        return super().sample_policy(policy._replace(epsilon=jnp.float32(0)), memory, obs, key)

    def targets(
        self, target_actor: PyTree, target_critics: PyTree, batch: ReplayBatch, noise: jax.Array
    ) -> jax.Array:
        """r + gamma min Q(s', a'), where a' is the target actor's choice with clipped noise."""
        limit = self.config.target_noise_clip
        offset = jnp.clip(self.config.target_policy_noise * noise, -limit, limit)
        action = jnp.clip(self.action(target_actor, batch.next_inputs) + offset, -1.0, 1.0)
        next_q = self.q_values(target_critics, batch.next_inputs, action).min(axis=0)
        return td_target(batch.reward, next_q, batch.terminated, batch.discount)

    def critic_loss(
        self, critics: PyTree, batch: ReplayBatch, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The critics' mean squared error, and metrics."""
        q = self.q_values(critics, batch.inputs, batch.action)
        errors = q - targets[None]
        return batch.mean(errors**2), {"q_mean": q, "td_error": jnp.abs(errors).mean(axis=0)}

    def actor_loss(
        self, actor: PyTree, batch: ReplayBatch, critics: PyTree
    ) -> tuple[jax.Array, Metrics]:
        """Minus the first critic's mean value of the actor's choices, and metrics."""
        first = critics._replace(head=critics.head[:1]) if type(critics) is Encoded else critics[:1]
        return -self.q_values(first, batch.inputs, self.action(actor, batch.inputs)).mean(), {}

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config = self.config
        state, steps_due = self.store(state, rollout, clock)
        share = decayed(1.0, config.lr_schedule, clock.progress)

        def critic_step(state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
            training, batch = state.learner.training, self.sample(state, key, clock)
            noise = self.normal(jax.random.fold_in(batch.key, 2**30), config.batch_size)
            targets = self.targets(training.target_actor, training.target_critics, batch, noise)
            critics, opt_state, loss, metrics = gradient_step(
                self.optimizer(share * config.critic_lr),
                training.critic_optimizer,
                self.critic_loss,
                training.critics,
                batch,
                targets,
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
                key=batch.key,
            )
            training = training._replace(
                actor_optimizer=opt_state,
                target_actor=optax.incremental_update(actor, training.target_actor, config.tau),
                target_critics=optax.incremental_update(
                    training.critics, training.target_critics, config.tau
                ),
            )
            return self.with_networks(state, actor, training), {"actor_loss": loss, **metrics}

        rounds, owed = jnp.divmod(
            state.learner.training.steps_owed + steps_due, config.policy_delay
        )
        state, metrics = alternate(critic_step, config.policy_delay, actor_step, state, rounds, key)
        training = state.learner.training._replace(steps_owed=owed)
        state = self.with_networks(state, state.policy.network, training)
        return self.past_warm_up(state, clock), metrics

    @property
    def warm_start_sources(self) -> dict[str, str]:
        paths = (f"learner.training.{name}" for name in ("critics", "target_critics"))
        own = {path: path for path in paths} | {"learner.training.target_actor": "policy.network"}
        return super().warm_start_sources | own

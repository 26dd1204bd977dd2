"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.common.on_policy import OnPolicyAgent, OnPolicyConfig, RolloutBatch
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer
from vibe_rl.nn.actor_critic import ActorCritic, make_actor_critic
from vibe_rl.nn.optimizers import OptimizerName
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.trees import merge_time
from vibe_rl.types import AgentState, Clock, Cost, Metrics, Transition

__all__ = ["A2C", "A2CConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(OnPolicyConfig):
    """A2C's hyperparameters."""

    optimizer: OptimizerName = option("rmsprop", "The optimiser")
    lr: float = option(7e-4, "The learning rate", at_least=0)
    gae_lambda: float = option(1.0, "Lambda of the advantage estimate", at_least=0, at_most=1)
    ent_coef: float = option(0.0, "Weight of the entropy bonus", at_least=0)
    n_steps: int = option(5, "Steps of each environment in a rollout", at_least=1)
    normalize_advantage: bool = option(False, "Standardise advantages in each rollout")


class A2C(OnPolicyAgent):
    """One step along the policy gradient for each rollout."""

    config: A2CConfig

    def make_network(self, key: jax.Array) -> ActorCritic:
        """An actor and a critic. `init` adds any encoder, memory and deviation of Box actions."""
        config = self.config
        return make_actor_critic(
            [self.head_inputs, *config.hidden_sizes],
            self.num_outputs,
            config.activation,
            shared=config.shared_backbone,
            critic_sizes=config.critic_layers,
            candidates=self.candidates,
            key=key,
        )

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser, for the learning rate that the schedule gives now."""
        return self.configured_optimizer(lr, eps=1e-5, max_grad_norm=self.config.max_grad_norm)

    def init(self, key: jax.Array) -> AgentState:
        network = self.completed(self.make_network(key), key)
        opt_state = init_optimizer(self.optimizer(self.config.lr), network)
        return self.with_mask_model(self.initial_state(network, opt_state), key)

    def advantages(self, rollout: Transition, value: jax.Array, next_value: jax.Array) -> jax.Array:
        """Generalised advantage estimates [T * N], from the values of `obs` and `next_obs`."""
        gamma, flat = self.config.gamma, merge_time(rollout)
        errors = losses.td_target(flat.reward, next_value, flat.terminated, gamma) - value
        decay = gamma * self.config.gae_lambda
        return losses.gae(errors.reshape(rollout.reward.shape), rollout.ended, decay).ravel()

    def loss(self, network: ActorCritic, batch: RolloutBatch) -> tuple[jax.Array, Metrics]:
        """The number to minimise, and metrics. A metric that is an array is logged as its mean."""
        config, advantage = self.config, batch.advantage
        distribution, value = self.evaluate(network, batch)
        if config.normalize_advantage:
            advantage = losses.standardize(advantage, self.conventions.advantage_ddof)
        actor_loss = -advantage * distribution.log_prob(batch.action)
        critic_loss = losses.value_loss(value, batch.value, batch.returns, None)
        entropy = distribution.entropy()
        loss = actor_loss + config.vf_coef * critic_loss - config.ent_coef * entropy
        metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy}
        return loss.mean(), metrics

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        state, rollout = self.scale_rewards(state, rollout)
        samples, next_value = self.samples(state.policy, rollout)
        samples = self.with_advantages(samples, self.advantages(rollout, samples.value, next_value))
        lr = decayed(self.config.lr, self.config.lr_schedule, clock.progress)
        batch, opt_state = self.minibatch(samples, None, key, clock), state.learner.optimizer
        network, opt_state, loss, metrics = gradient_step(
            self.optimizer(lr), opt_state, self.loss, state.policy.network, batch, key=key
        )
        network = self.held_back(state.policy.network, network, clock)
        metrics = {"total_loss": loss, **jax.tree.map(jnp.mean, metrics), "lr": lr}
        metrics["explained_variance"] = losses.explained_variance(samples.value, samples.returns)
        return self.next_state(state, network, opt_state, rollout), metrics

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(
            self.min_budget, lambda key: self.completed(self.make_network(key), key)
        )

"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.common.minibatches import check_minibatches, minibatch_indices
from vibe_rl.algorithms.common.on_policy import OnPolicyAgent, OnPolicyConfig, RolloutBatch
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.errors import UsageError
from vibe_rl.nn.actor_critic import ActorCritic, make_actor_critic
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.trees import merge_time
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PyTree, Transition

__all__ = ["PPO", "PPOConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    """PPO's hyperparameters."""

    lr: float = option(2.5e-4, "The learning rate", at_least=0)
    gae_lambda: float = option(0.95, "Lambda of the advantage estimate", at_least=0, at_most=1)
    clip_eps: float = option(0.2, "How far the probability ratio may move from 1", above=0)
    clip_schedule: Decay = option("constant", "How clip_eps falls to 0 over the budget")
    clip_vf: float | None = option(None, "How far a value may move in one update", above=0)
    target_kl: float | None = option(
        None, "End an update at a minibatch whose approx_kl is above 1.5 times this", above=0
    )
    ent_coef: float = option(0.01, "Weight of the entropy bonus", at_least=0)
    n_minibatches: int = option(4, "Minibatches in an epoch", at_least=1)
    n_epochs: int = option(4, "Passes over each rollout", at_least=1, at_most=10_000)
    normalize_advantage: bool = option(True, "Standardise advantages in each minibatch")


class PPO(OnPolicyAgent):
    """Several epochs of minibatches on each rollout, with a clipped objective."""

    config: PPOConfig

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
        config = self.config
        distribution, value = self.evaluate(network, batch)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        advantage = batch.advantage
        if config.normalize_advantage:
            advantage = losses.standardize(advantage, self.conventions.advantage_ddof)
        clip = decayed(config.clip_eps, config.clip_schedule, batch.clock.progress)

        actor_loss = losses.clipped_policy_loss(ratio, advantage, clip)
        critic_loss = losses.value_loss(
            value, batch.value, batch.returns, config.clip_vf, self.conventions.larger_value_error
        )
        entropy = distribution.entropy()
        loss = actor_loss + config.vf_coef * critic_loss - config.ent_coef * entropy
        return loss.mean(), {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "approx_kl": ratio - 1.0 - log_ratio,
            "old_approx_kl": -log_ratio,
            "clip_fraction": jnp.abs(ratio - 1.0) > clip,
        }

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config = self.config
        state, rollout = self.scale_rewards(state, rollout)
        samples, next_value = self.samples(state.policy, rollout)
        samples = self.with_advantages(samples, self.advantages(rollout, samples.value, next_value))

        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        optimizer = self.optimizer(lr)
        minibatches = min(config.n_minibatches, self.num_units)  # A sequence is never split.
        order = minibatch_indices(key, self.num_units, minibatches, config.n_epochs)

        def step(carry: PyTree, index: jax.Array) -> tuple[PyTree, Metrics]:
            old, opt_state = carry
            chosen = order[index] if minibatches > 1 else None
            batch = self.minibatch(samples, chosen, jax.random.fold_in(key, index), clock)
            network, opt_state, loss, metrics = gradient_step(
                optimizer, opt_state, self.loss, old, batch, key=batch.key
            )
            network = self.held_back(old, network, clock)
            if config.target_kl is not None and "approx_kl" not in metrics:
                raise UsageError("algo.target_kl needs the loss to give the metric approx_kl.")
            return (network, opt_state), {"total_loss": loss, **metrics}

        limit = config.target_kl
        stop = None if limit is None else lambda metrics: metrics["approx_kl"] > 1.5 * limit
        start = state.policy.network, state.learner.optimizer
        epoch = minibatches if self.conventions.kl_by_epoch else None
        (network, opt_state), metrics = repeat(step, start, len(order), stop, stop_every=epoch)
        metrics["explained_variance"] = losses.explained_variance(samples.value, samples.returns)
        return self.next_state(state, network, opt_state, rollout), {**metrics, "lr": lr}

    @property
    def update_cost(self) -> Cost | None:
        batch_size = self.min_budget // self.config.n_minibatches
        return self.cost_of(batch_size, lambda key: self.completed(self.make_network(key), key))

    def check(self) -> None:
        check_minibatches(self.config.n_minibatches, self.min_budget)

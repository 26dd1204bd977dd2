"""Proximal policy optimisation (Schulman et al. 2017), for Discrete and Box actions."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.base import Agent, AlgorithmConfig, merge_time
from vibe_rl.algorithms.bootstrap import next_values
from vibe_rl.algorithms.minibatches import minibatch_indices
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import Categorical, Gaussian
from vibe_rl.nn.mlp import MLP, Activation, orthogonal_mlp
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.nn.optimizer import adam_init, adam_step
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.spaces import flat_size
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

__all__ = ["PPOConfig"]

_METRICS = ("total_loss", "actor_loss", "critic_loss", "entropy", "approx_kl", "clip_fraction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(AlgorithmConfig):
    """PPO's hyperparameters."""

    hidden_sizes: tuple[int, ...] = option((64, 64), "Widths of the hidden layers", at_least=1)
    activation: Activation = option("tanh", "Activation of the hidden layers")
    shared_backbone: bool = option(False, "Let actor and critic share the hidden layers")
    lr: float = option(2.5e-4, "Adam's learning rate", at_least=0)
    lr_schedule: Decay = option("constant", "With linear, lr falls to 0 over the budget")
    max_grad_norm: float | None = option(0.5, "Largest global gradient norm", above=0)
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    gae_lambda: float = option(0.95, "Lambda of the advantage estimate", at_least=0, at_most=1)
    clip_eps: float = option(0.2, "How far the probability ratio may move from 1", above=0)
    clip_schedule: Decay = option("constant", "With linear, clip_eps falls to 0 over the budget")
    clip_vf: float | None = option(None, "How far a value may move in one update", above=0)
    target_kl: float | None = option(
        None, "End an update at a minibatch whose approx_kl is above 1.5 times this", above=0
    )
    vf_coef: float = option(0.5, "Weight of the critic's loss", at_least=0)
    ent_coef: float = option(0.01, "Weight of the entropy bonus", at_least=0)
    log_std_init: float = option(
        0.0, "First log deviation of Box actions, whose range is [-1, 1]", at_least=-20, at_most=5
    )
    n_steps: int = option(128, "Steps of each environment in a rollout", at_least=1)
    n_minibatches: int = option(4, "Minibatches in an epoch", at_least=1)
    n_epochs: int = option(4, "Passes over each rollout", at_least=1, at_most=10_000)
    num_envs: int = option(1, "Environments in total", at_least=1)
    normalize_obs: bool = option(False, "Standardise observations by running statistics")
    normalize_reward: bool = option(False, "Scale rewards by the spread of the return")
    normalize_advantage: bool = option(True, "Standardise advantages in each minibatch")


class ActorCritic(NamedTuple):
    backbone: MLP | None
    actor: MLP
    critic: MLP
    log_std: jax.Array | None  # None for Discrete actions.

    def __call__(self, x: jax.Array) -> tuple[Categorical | Gaussian, jax.Array]:
        """The action distribution and the value. XLA drops whichever a caller does not use."""
        x = x if self.backbone is None else self.backbone(x)
        out, value = self.actor(x), self.critic(x)[:, 0]
        if self.log_std is None:
            return Categorical(out), value
        return Gaussian(out, jnp.broadcast_to(self.log_std, out.shape)), value


class PPOPolicy(NamedTuple):
    network: ActorCritic
    normalizer: RunningMoments | None


class PPOLearner(NamedTuple):
    optimizer: PyTree
    reward_scaler: RewardScaler | None


class Samples(NamedTuple):
    inputs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array


class _Descent(NamedTuple):
    network: ActorCritic
    optimizer: PyTree
    steps: jax.Array
    totals: jax.Array  # The sum of each of `_METRICS` over the steps.
    stopped: jax.Array


class PPO(Agent):
    config: PPOConfig
    gauges: ClassVar[tuple[str, ...]] = ("lr",)

    @property
    def rollout_steps(self) -> int:
        return self.config.n_steps

    def check(self) -> None:
        if self.config.n_minibatches > self.min_budget:
            raise UsageError(
                f"algo.n_minibatches is {self.config.n_minibatches}, but a rollout holds only "
                f"{self.min_budget} steps. Lower it, or raise algo.n_steps or algo.num_envs."
            )

    def init(self, key: jax.Array) -> AgentState:
        config, activation = self.config, self.config.activation
        keys = jax.random.split(key, 3)
        sizes = [flat_size(self.task.observation_space), *config.hidden_sizes]
        actions = flat_size(self.task.action_space)
        backbone = None
        if config.shared_backbone:
            backbone = orthogonal_mlp(sizes, activation, output_gain=None, key=keys[0])
            sizes = sizes[-1:]
        discrete = isinstance(self.task.action_space, Discrete)
        network = ActorCritic(
            backbone,
            actor=orthogonal_mlp([*sizes, actions], activation, output_gain=0.01, key=keys[1]),
            critic=orthogonal_mlp([*sizes, 1], activation, output_gain=1.0, key=keys[2]),
            log_std=None if discrete else jnp.full(actions, config.log_std_init, jnp.float32),
        )
        scaler = RewardScaler.create(self.task.num_envs) if config.normalize_reward else None
        policy = PPOPolicy(network, self.new_normalizer())
        return AgentState(policy, PPOLearner(adam_init(network), scaler))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        space = self.task.action_space
        draw = jax.random.gumbel if isinstance(space, Discrete) else jax.random.normal
        return draw(key, (*shape, flat_size(space)), jnp.float32)

    def act(self, policy: PPOPolicy, obs: jax.Array, noise: jax.Array | None) -> jax.Array:
        distribution, _ = policy.network(self.inputs(policy.normalizer, obs))
        return distribution.mode() if noise is None else distribution.sample(noise)

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, policy, scaler = self.config, state.policy, state.learner.reward_scaler
        if scaler is not None:
            ended = rollout.terminated | rollout.truncated
            scaler, reward = scaler.scale(rollout.reward, ended, config.gamma)
            rollout = rollout._replace(reward=reward)
        samples = self.samples(policy, rollout)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        clip = decayed(config.clip_eps, config.clip_schedule, clock.progress)
        order = minibatch_indices(key, self.min_budget, config.n_minibatches, config.n_epochs)

        def descend(old: _Descent) -> _Descent:
            batch = samples
            if config.n_minibatches > 1:
                rows = order[old.steps]
                batch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            grads, metrics = jax.grad(self.loss, has_aux=True)(old.network, batch, clip)
            network, optimizer = adam_step(
                old.network, grads, old.optimizer,
                lr=lr, max_grad_norm=config.max_grad_norm, eps=1e-5,
            )  # fmt: skip
            new = _Descent(network, optimizer, old.steps + 1, old.totals + metrics, old.stopped)
            if config.target_kl is None:
                return new
            # The first minibatch meets the policy that collected it: its KL is rounding error.
            stop = (metrics[_METRICS.index("approx_kl")] > 1.5 * config.target_kl) & (old.steps > 0)
            kept = old._replace(stopped=stop)
            return jax.tree.map(lambda a, b: jnp.where(stop, a, b), kept, new)

        totals = jnp.zeros(len(_METRICS), jnp.float32)
        start = _Descent(
            policy.network, state.learner.optimizer, jnp.int32(0), totals, jnp.bool(False)
        )
        if config.target_kl is None:  # A GPU runs a loop of known length without asking the host.
            end = jax.lax.fori_loop(0, len(order), lambda _, old: descend(old), start)
        else:
            end = jax.lax.while_loop(lambda d: (d.steps < len(order)) & ~d.stopped, descend, start)
        # The statistics move last, so the update sees the inputs on which the rollout acted.
        normalizer = self.observe(policy.normalizer, merge_time(rollout.obs))
        state = AgentState(PPOPolicy(end.network, normalizer), PPOLearner(end.optimizer, scaler))
        metrics = dict(zip(_METRICS, end.totals / end.steps, strict=True))
        return state, {**metrics, "lr": lr, "updates": end.steps}

    def cut_episodes(self, state: AgentState) -> AgentState:
        scaler = state.learner.reward_scaler
        if scaler is not None:
            scaler = scaler._replace(returns=jnp.zeros_like(scaler.returns))
        return state._replace(learner=state.learner._replace(reward_scaler=scaler))

    def samples(self, policy: PPOPolicy, rollout: Transition) -> Samples:
        """The rollout, flattened, with its probabilities and values worked out in one batch."""
        config, flat = self.config, merge_time(rollout)
        inputs = self.inputs(policy.normalizer, flat.obs)
        distribution, value = policy.network(inputs)
        next_value = next_values(
            lambda obs: policy.network(self.inputs(policy.normalizer, obs))[1], value, rollout
        )
        errors = losses.td_target(flat.reward, next_value, flat.terminated, config.gamma) - value
        ended = rollout.terminated | rollout.truncated
        advantage = losses.gae(errors.reshape(ended.shape), ended, config.gamma * config.gae_lambda)
        log_prob = distribution.log_prob(flat.action)
        return Samples(inputs, flat.action, log_prob, value, advantage.ravel())

    def loss(
        self, network: ActorCritic, batch: Samples, clip: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The total loss, and the values of `_METRICS`."""
        config, advantage = self.config, batch.advantage
        if config.normalize_advantage and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        distribution, value = network(batch.inputs)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        actor = losses.clipped_policy_loss(ratio, advantage, clip)
        critic = losses.value_loss(
            value, batch.value, batch.value + batch.advantage, config.clip_vf
        )
        entropy = distribution.entropy()
        total = actor + config.vf_coef * critic - config.ent_coef * entropy
        approx_kl = ratio - 1.0 - log_ratio
        clipped = jnp.abs(ratio - 1.0) > clip
        metrics = jnp.stack([total, actor, critic, entropy, approx_kl, clipped]).mean(axis=1)
        return total.mean(), metrics

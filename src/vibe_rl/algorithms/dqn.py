"""Deep Q-learning (Mnih et al. 2015) with double targets, for Discrete actions."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.base import AlgorithmConfig
from vibe_rl.algorithms.losses import double_q_value, td_target
from vibe_rl.algorithms.off_policy import MAX_COUNT, OffPolicy, OffPolicyAgent
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import pick
from vibe_rl.nn.mlp import MLP, Activation, uniform_mlp
from vibe_rl.nn.optimizer import adam_init, adam_step
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed, linear_schedule
from vibe_rl.spaces import flat_size
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

__all__ = ["DQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(AlgorithmConfig):
    """DQN's hyperparameters."""

    hidden_sizes: tuple[int, ...] = option((128, 128), "Widths of the hidden layers", at_least=1)
    activation: Activation = option("relu", "Activation of the hidden layers")
    lr: float = option(1e-3, "Adam's learning rate", at_least=0)
    lr_schedule: Decay = option("constant", "With linear, lr falls to 0 over the budget")
    max_grad_norm: float | None = option(10.0, "Largest global gradient norm", above=0)
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    n_step: int = option(1, "Rewards in a target before it bootstraps", at_least=1, at_most=100)
    batch_size: int = option(64, "Transitions in a gradient step", at_least=1)
    huber_delta: float | None = option(
        1.0, "Errors above this count linearly; with none, all are squared", above=0
    )
    double_q: bool = option(True, "Let the online network choose the target's action")
    target_update_freq: int = option(
        1000, "Environment steps between copies to the target", at_least=1, at_most=MAX_COUNT
    )
    epsilon_start: float = option(1.0, "First chance of a random action", at_least=0, at_most=1)
    epsilon_end: float = option(0.01, "Last chance of a random action", at_least=0, at_most=1)
    epsilon_decay_steps: int = option(50_000, "Environment steps from first to last", at_least=0)
    train_freq: int = option(
        1, "Environment steps between bursts of training", at_least=1, at_most=MAX_COUNT
    )
    gradient_steps: int = option(1, "Gradient steps in a burst", at_least=1, at_most=100_000)
    normalize_obs: bool = option(False, "Standardise observations by running statistics")


class DQNTraining(NamedTuple):
    optimizer: PyTree
    target: MLP
    target_age: jax.Array  # Environment steps since a copy last came due.


class DQN(OffPolicyAgent):
    config: DQNConfig
    losses: ClassVar[tuple[str, ...]] = ("loss", "q_mean")
    gauges: ClassVar[tuple[str, ...]] = ("epsilon",)

    def check(self) -> None:
        if not isinstance(self.task.action_space, Discrete):
            raise UsageError(
                f"DQN needs Discrete actions, but the action space is {self.task.action_space}. "
                "Use sac or ppo."
            )
        super().check()

    def init_networks(self, key: jax.Array) -> tuple[MLP, DQNTraining]:
        inputs, actions = flat_size(self.task.observation_space), flat_size(self.task.action_space)
        sizes = [inputs, *self.config.hidden_sizes, actions]
        network = uniform_mlp(sizes, self.config.activation, key=key)
        target = jax.tree.map(jnp.copy, network)
        return network, DQNTraining(adam_init(network), target, jnp.int32(0))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, 2), jnp.float32)

    def act(self, policy: OffPolicy, obs: jax.Array, noise: jax.Array | None) -> jax.Array:
        q = policy.network(self.inputs(policy.normalizer, obs))
        best = jnp.argmax(q, axis=1).astype(jnp.int32)
        if noise is None:
            return best
        coin, die = noise.T
        random = jnp.minimum((die * q.shape[1]).astype(jnp.int32), q.shape[1] - 1)
        return jnp.where(coin < policy.epsilon, random, best)

    def exploration(self, step: jax.Array) -> jax.Array:
        config = self.config
        start, end = config.epsilon_start, config.epsilon_end
        return linear_schedule(start, end, config.epsilon_decay_steps)(step)

    def learn(
        self,
        network: MLP,
        training: DQNTraining,
        batch: Transition,
        discount: jax.Array,
        key: jax.Array,
        clock: Clock,
        starts_burst: jax.Array,
    ) -> tuple[MLP, DQNTraining, jax.Array]:
        config = self.config
        # The remainder carries over, so the period holds on average whatever `train_freq` is.
        age = training.target_age + jnp.where(starts_burst, config.train_freq, 0)
        due = age >= config.target_update_freq
        target = jax.tree.map(lambda new, old: jnp.where(due, new, old), network, training.target)

        next_q = target(batch.next_obs)
        next_value = double_q_value(network(batch.next_obs) if config.double_q else next_q, next_q)
        wanted = td_target(batch.reward, next_value, batch.terminated, discount)

        def loss(network: MLP) -> tuple[jax.Array, jax.Array]:
            q = pick(network(batch.obs), batch.action)
            delta = config.huber_delta
            errors = (
                optax.l2_loss(q, wanted)
                if delta is None
                else optax.huber_loss(q, wanted, delta=delta)
            )
            return errors.mean(), jnp.stack([errors, q]).mean(axis=1)

        grads, metrics = jax.grad(loss, has_aux=True)(network)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        network, optimizer = adam_step(
            network, grads, training.optimizer, lr=lr, max_grad_norm=config.max_grad_norm
        )
        return network, DQNTraining(optimizer, target, age % config.target_update_freq), metrics

    def read_gauges(self, state: AgentState) -> Metrics:
        return {"epsilon": state.policy.epsilon}

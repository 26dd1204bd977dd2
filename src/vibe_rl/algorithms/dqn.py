"""Deep Q-learning (Mnih et al. 2015) with double targets, for Discrete actions."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.common.off_policy import (
    MAX_COUNT,
    Batch,
    OffPolicy,
    OffPolicyAgent,
    OffPolicyConfig,
)
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.distributions import any_allowed, best, pick
from vibe_rl.nn.dueling import new_dueling
from vibe_rl.nn.encoders import with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.nn.optimizer import adam_init, adam_step
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed, linear_schedule
from vibe_rl.types import AgentState, Clock, Metrics, PyTree

__all__ = ["DQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    """DQN's hyperparameters."""

    hidden_sizes: tuple[int, ...] = option((128, 128), "Widths of the hidden layers", at_least=1)
    lr: float = option(1e-3, "Adam's learning rate", at_least=0)
    lr_schedule: Decay = option("constant", "With linear, lr falls to 0 over the budget")
    max_grad_norm: float | None = option(10.0, "Largest global gradient norm", above=0)
    batch_size: int = option(64, "Transitions in a gradient step", at_least=1)
    huber_delta: float | None = option(
        1.0, "Errors above this count linearly; with none, all are squared", above=0
    )
    double_q: bool = option(True, "Let the online network choose the target's action")
    dueling: bool = option(False, "Learn the state's value and the advantages in two streams")
    target_update_freq: int = option(
        1000, "Environment steps between copies to the target", at_least=1, at_most=MAX_COUNT
    )
    epsilon_start: float = option(1.0, "First chance of a random action", at_least=0, at_most=1)
    epsilon_end: float = option(0.01, "Last chance of a random action", at_least=0, at_most=1)
    epsilon_decay_steps: int = option(50_000, "Environment steps from first to last", at_least=0)


class DQNTraining(NamedTuple):
    optimizer: PyTree
    target: PyTree
    target_age: jax.Array  # Environment steps since a copy last came due.


class DQN(OffPolicyAgent):
    config: DQNConfig
    losses: ClassVar[tuple[str, ...]] = ("loss", "q_mean")
    gauges: ClassVar[tuple[str, ...]] = ("epsilon",)
    actions: ClassVar[str] = "Discrete"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Discrete)

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return 1

    def q_values(self, outputs: jax.Array) -> jax.Array:
        """The network's outputs [B, A * atoms] as action values [B, A]."""
        return outputs

    def errors(
        self, outputs: jax.Array, next_outputs: jax.Array, next_action: jax.Array, batch: Batch
    ) -> jax.Array:
        """Each sample's loss, given the target network's outputs and the action to value."""
        next_value = pick(next_outputs, next_action)
        wanted = td_target(batch.reward, next_value, batch.terminated, batch.discount)
        q, delta = pick(outputs, batch.action), self.config.huber_delta
        return (
            optax.l2_loss(q, wanted) if delta is None else optax.huber_loss(q, wanted, delta=delta)
        )

    def init_networks(self, key: jax.Array) -> tuple[PyTree, DQNTraining]:
        config, outputs = self.config, int(self.task.action_space.n) * self.atoms
        sizes = [self.encoded_size, *config.hidden_sizes]
        head: PyTree
        if config.dueling:
            head = new_dueling(sizes, outputs, self.atoms, config.activation, key=key)
        else:
            head = uniform_mlp([*sizes, outputs], config.activation, key=key)
        network = with_encoder(self.new_encoder(key), head)
        target = jax.tree.map(jnp.copy, network)
        return network, DQNTraining(adam_init(network), target, jnp.int32(0))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, 2), jnp.float32)

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        q = self.q_values(policy.network(self.inputs(policy.normalizer, obs)))
        mask = self.action_mask(obs)
        if noise is None:
            return best(q, mask), None
        coin, die = noise.T
        if mask is None:
            random = jnp.minimum((die * q.shape[1]).astype(jnp.int32), q.shape[1] - 1)
        else:
            random = any_allowed(mask, die)
        return jnp.where(coin < policy.epsilon, random, best(q, mask)), None

    def exploration(self, step: jax.Array) -> jax.Array:
        config = self.config
        start, end = config.epsilon_start, config.epsilon_end
        return linear_schedule(start, end, config.epsilon_decay_steps)(step)

    def learn(
        self,
        network: PyTree,
        training: DQNTraining,
        batch: Batch,
        key: jax.Array,
        clock: Clock,
        starts_burst: jax.Array,
    ) -> tuple[PyTree, DQNTraining, jax.Array]:
        config = self.config
        # The remainder carries over, so the period holds on average whatever `train_freq` is.
        age = training.target_age + jnp.where(starts_burst, config.train_freq, 0)
        due = age >= config.target_update_freq
        target = jax.tree.map(lambda new, old: jnp.where(due, new, old), network, training.target)

        next_outputs = target(batch.next_inputs)
        # Double Q-learning (van Hasselt et al. 2016): one network chooses, and the other values.
        chooser = network(batch.next_inputs) if config.double_q else next_outputs
        next_action = best(self.q_values(chooser), batch.next_mask)

        def loss(network: PyTree) -> tuple[jax.Array, jax.Array]:
            outputs = network(batch.inputs)
            errors = self.errors(outputs, next_outputs, next_action, batch)
            q = pick(self.q_values(outputs), batch.action)
            return errors.mean(), jnp.stack([errors, q]).mean(axis=1)

        grads, metrics = jax.grad(loss, has_aux=True)(network)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        network, optimizer = adam_step(
            network, grads, training.optimizer, lr=lr, max_grad_norm=config.max_grad_norm
        )
        return network, DQNTraining(optimizer, target, age % config.target_update_freq), metrics

    def read_gauges(self, state: AgentState) -> Metrics:
        return {"epsilon": state.policy.epsilon}

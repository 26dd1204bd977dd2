"""What the agents with replay and Box actions share: critics of an action, and action noise."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Box

from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.neural import CriticConfig
from vibe_rl.algorithms.common.off_policy import (
    OffPolicy,
    OffPolicyAgent,
    OffPolicyConfig,
)
from vibe_rl.nn.encoders import Encoded, with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.options import option
from vibe_rl.spaces.actions import action_size, bounded
from vibe_rl.types import AgentState, Clock, Cost, PyTree

ActionNoise = Literal["gaussian", "ou"]

# The Ornstein-Uhlenbeck process's pull towards 0 and its time step, as in Stable-Baselines3.
_THETA, _DT = 0.15, 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousConfig(OffPolicyConfig, CriticConfig):
    hidden_sizes: tuple[int, ...] = option((256, 256), "Widths of the hidden layers", at_least=1)
    batch_size: int = option(256, "Transitions in a gradient step", at_least=1)
    n_critics: int = option(2, "Critics", at_least=1, at_most=32)
    actor_lr: float = option(3e-4, "The actor's learning rate", at_least=0)
    critic_lr: float = option(3e-4, "The critics' learning rate", at_least=0)
    action_noise: ActionNoise | None = option(None, "Noise that training adds to each action")
    action_noise_std: float = option(0.1, "Its scale, for actions from -1 to 1", at_least=0)


class Noise(NamedTuple):
    """Standard normal numbers for a batch of actions."""

    own: jax.Array  # For the warm-up, and for an actor that samples.
    added: jax.Array | None = None  # For `action_noise`.
    matrices: jax.Array | None = None  # For gSDE.


class ContinuousAgent(OffPolicyAgent):
    """An actor whose actions run from -1 to 1, and critics that value them."""

    config: ContinuousConfig
    actions: ClassVar[str] = "bounded Box"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Box) and bool(bounded(action_space).all())

    @property
    def action_size(self) -> int:
        """The entries of one action."""
        return action_size(self.task.action_space)

    @property
    def atoms(self) -> int:
        """The outputs of one critic."""
        return 1

    @property
    def random_in_warm_up(self) -> bool:
        """Whether the warm-up's actions are uniform, and not the actor's."""
        return True

    @abc.abstractmethod
    def make_actor(self, key: jax.Array) -> PyTree:
        """The actor, without any encoder."""

    def make_critic(self, key: jax.Array) -> PyTree:
        """One critic, from [B, encoded_size + action_size] to [B, atoms]."""
        sizes = [self.encoded_size + self.action_size, *self.config.critic_layers, self.atoms]
        return uniform_mlp(sizes, self.config.activation, key=key)

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser of the actor or of the critics, for its current learning rate."""
        return self.configured_optimizer(lr)

    def networks(self, key: jax.Array, outputs: int, n_critics: int) -> tuple[PyTree, PyTree]:
        """The actor and a tuple of critics. Each of the two is behind any encoder of its own."""
        actor_key, *keys = jax.random.split(key, 1 + n_critics)
        actor = checked_network(
            self.make_actor(actor_key), "make_actor", self.encoded_size, outputs
        )
        critics: Sequence[PyTree] = tuple(map(self.make_critic, keys))
        checked_network(critics[0], "make_critic", self.encoded_size + self.action_size, self.atoms)
        actor = with_encoder(self.make_encoder(actor_key), actor)
        return actor, with_encoder(self.make_encoder(keys[0]), critics)

    def initial_state(self, actor: PyTree, training: PyTree) -> AgentState:
        """A state with empty replay and no statistics yet."""
        epsilon = jnp.float32(self.warming_up(jnp.float32(0)))
        policy = OffPolicy(actor, self.make_normalizer(), epsilon)
        return AgentState(policy, self.initial_learner(training))

    def critic_outputs(self, critics: PyTree, inputs: Any, action: jax.Array) -> list[jax.Array]:
        """What each critic gives for `action`, [B, atoms]."""
        if isinstance(critics, Encoded):
            critics, inputs = critics.head, critics.encoder(inputs)
        x = jnp.concatenate([inputs, action], axis=1)
        return [critic(x) for critic in critics]

    def q_values(self, critics: PyTree, inputs: Any, action: jax.Array) -> jax.Array:
        """Each critic's value of `action`, [critics, B]."""
        return jnp.stack([x[:, 0] for x in self.critic_outputs(critics, inputs, action)])

    def normal(self, key: jax.Array, *shape: int) -> jax.Array:
        """Standard normal numbers [*shape, action_size]."""
        return jax.random.normal(key, (*shape, self.action_size), jnp.float32)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> Noise:
        added = (
            self.normal(jax.random.fold_in(key, 1), *shape) if self.config.action_noise else None
        )
        return Noise(self.normal(key, *shape), added)

    def exploring_memory(self, count: int) -> Any:
        wanders = self.config.action_noise == "ou"
        return np.zeros((count, self.action_size), np.float32) if wanders else None

    def explored(
        self, policy: OffPolicy, memory: jax.Array | None, action: jax.Array, noise: Noise
    ) -> tuple[jax.Array, jax.Array | None]:
        """`action` with any action noise or, in the warm-up, a uniform one. And the next memory."""
        if noise.added is not None:
            offset = self.config.action_noise_std * noise.added
            if memory is not None:
                memory = offset = (1.0 - _THETA * _DT) * memory + math.sqrt(_DT) * offset
            action = jnp.clip(action + offset, -1.0, 1.0)
        # Epsilon is 1 in the warm-up and 0 after it. The normal's own CDF makes the noise uniform.
        uniform = policy.epsilon > 0 if self.random_in_warm_up else False
        return jnp.where(uniform, jax.lax.erf(noise.own * 0.5**0.5), action), memory

    def past_warm_up(self, state: AgentState, clock: Clock) -> AgentState:
        """`state`, which stops acting at random once the warm-up is over."""
        epsilon = jnp.float32(self.warming_up(clock.step))
        return state._replace(policy=state.policy._replace(epsilon=epsilon))

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(self.min_budget, self.make_actor, self.make_critic)

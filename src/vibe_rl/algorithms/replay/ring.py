"""The usual replay buffer: a ring of whole transitions."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.batching import write_ring
from vibe_rl.algorithms import losses
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.trees import merge_time, take_rows
from vibe_rl.types import Transition


class RingReplay(Replay):
    """Draws uniformly, with replacement. One environment's steps lie `num_envs` slots apart."""

    data: Transition
    position: jax.Array
    """The slot of the next step."""
    size: jax.Array
    """The slots in use."""
    num_envs: int = eqx.field(static=True)

    @classmethod
    def create(cls, item: Transition, capacity: int, num_envs: int = 1) -> Self:
        """An empty buffer for steps with the shapes and dtypes of `item`."""
        data = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), item)
        return cls(data, jnp.int32(0), jnp.int32(0), num_envs)

    @property
    def capacity(self) -> int:
        return len(self.data.reward)

    def add(self, rollout: Transition) -> Self:
        flat, count = merge_time(rollout), rollout.reward.size
        return dataclasses.replace(
            self,
            data=jax.tree.map(lambda x, new: write_ring(x, new, self.position), self.data, flat),
            position=(self.position + count) % self.capacity,
            size=jnp.minimum(self.size + count, self.capacity),
        )

    def slots_for(self, rollout: Transition) -> jax.Array:
        return (self.position + jnp.arange(rollout.reward.size)) % self.capacity

    def holds_step(self, indices: jax.Array) -> jax.Array:
        return indices < self.size

    def episode(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        rows, written = self._following(indices, length)
        return rows, written & losses.first_episode(
            self.data.terminated[rows] | self.data.truncated[rows]
        )

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return jax.random.randint(key, (count,), 0, self.size)

    def get(
        self, indices: jax.Array, n_step: int = 1, gamma: float = 1.0, key: Any = None
    ) -> tuple[Transition, jax.Array]:
        if n_step == 1:
            return take_rows(self.data, indices), jnp.full(indices.shape, gamma, jnp.float32)
        rows, written = self._following(indices, n_step)
        return losses.n_step(take_rows(self.data, rows), written, gamma)

    def cut_episodes(self) -> Self:
        newest = (self.position - 1 - jnp.arange(self.num_envs)) % self.capacity
        truncated = self.data.truncated.at[newest].set(True)
        return dataclasses.replace(self, data=self.data._replace(truncated=truncated))

    def _following(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        """The slots [length, B] of each step and those that follow it, and which exist yet."""
        offsets = self.num_envs * jnp.arange(length)[:, None]
        written = offsets <= (self.position - 1 - indices[None]) % self.capacity
        return (indices[None] + offsets) % self.capacity, written

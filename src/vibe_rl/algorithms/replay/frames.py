"""Replay for large observations, such as images. It stores each of them once."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.trees import merge_time, take_rows
from vibe_rl.types import PyTree, Transition

_DRAWS = 12  # At least about half of the rows hold a step, so all of these miss one time in 4,096.


class FrameReplay(Replay):
    """Each environment has a ring of rows, in which a step's `next_obs` is the next row's `obs`.

    A truncated step's last observation takes a row to itself, and so does the newest `next_obs`.
    Those rows hold no step. After a termination `next_obs` is arbitrary, as nothing reads it.
    Row r of environment n is at r * N + n.
    """

    data: Transition  # Without `next_obs`.
    is_step: jax.Array
    position: jax.Array  # [N], the row of each environment's next step.
    filled: jax.Array  # The rows in use by the environment that is furthest on.

    @classmethod
    def create(cls, item: Transition, capacity: int, steps: int, num_envs: int) -> Self:
        """An empty buffer for about `capacity` steps, added in rollouts [steps, num_envs]."""
        size = num_envs * (max(math.ceil(capacity / num_envs), 2 * steps) + 1)
        item = item._replace(next_obs=None)
        data = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), item)
        return cls(data, jnp.zeros(size, bool), jnp.zeros(num_envs, jnp.int32), jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(self.is_step)

    def add(self, rollout: Transition) -> Self:
        own, ends = self._rows_for(rollout)
        rows = self._index(own).ravel()
        # An index past the end writes nothing.
        kept = (ends > own + 1).at[-1].set(True)
        after = jnp.where(kept, self._index(own + 1), self.capacity).ravel()
        flat = merge_time(rollout)

        def write(store: PyTree, at: jax.Array, new: PyTree) -> PyTree:
            return jax.tree.map(lambda x, y: x.at[at].set(y, mode="drop"), store, new)

        data = write(self.data, rows, flat._replace(next_obs=None))
        data = data._replace(obs=write(data.obs, after, flat.next_obs))
        is_step = self.is_step.at[rows].set(True).at[after].set(False, mode="drop")
        filled = jnp.clip(ends.max(), self.filled, self._length)
        position = ends[-1] % self._length
        return dataclasses.replace(
            self, data=data, is_step=is_step, position=position, filled=filled
        )

    def slots_for(self, rollout: Transition) -> jax.Array:
        rows, _ = self._rows_for(rollout)
        return jnp.concatenate([self._index(rows), self._index(rows + 1)]).ravel()

    def holds_step(self, indices: jax.Array) -> jax.Array:
        return self.is_step[indices]

    def episode(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        rows, written = self._following(indices, length)
        return rows, written & losses.first_episode(
            self.data.terminated[rows] | self.data.truncated[rows]
        )

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        num_envs, size = len(self.position), len(self.is_step)
        draws = jax.random.randint(key, (_DRAWS, count), 0, self.filled * num_envs)
        first = draws[jnp.argmax(self.is_step[draws], axis=0), jnp.arange(count)]
        newest = self._index(self.position[None] - 1)[0, 0]
        newest = jnp.where(self.is_step[newest], newest, (newest - num_envs) % size)
        return jnp.where(self.is_step[first], first, newest)

    def get(
        self, indices: jax.Array, n_step: int = 1, gamma: float = 1.0, key: Any = None
    ) -> tuple[Transition, jax.Array]:
        rows, written = self._following(indices, n_step)
        # Row numbers stand in for the observations, so that only two are fetched for each sample.
        steps = take_rows(self.data._replace(obs=None), rows)
        steps = steps._replace(obs=rows, next_obs=(rows + len(self.position)) % self.capacity)
        batch, discount = losses.n_step(steps, written, gamma)
        obs, next_obs = map(self._observations, (batch.obs, batch.next_obs))
        return batch._replace(obs=obs, next_obs=next_obs), discount

    def cut_episodes(self) -> Self:
        """Truncate each environment's newest step, and keep its last observation."""
        newest = self._index(self.position[None] - 1)[0]
        running = self.is_step[newest] & ~self.data.terminated[newest]
        truncated = self.data.truncated.at[newest].set(running)
        position = (self.position + running) % self._length
        return dataclasses.replace(
            self, data=self.data._replace(truncated=truncated), position=position
        )

    def _observations(self, rows: jax.Array) -> PyTree:
        return take_rows(self.data.obs, rows)

    def _rows_for(self, rollout: Transition) -> tuple[jax.Array, jax.Array]:
        """Each step's row [T, N] in its environment's ring, and the row of the step after it."""
        taken = 1 + (rollout.truncated & ~rollout.terminated).astype(jnp.int32)
        ends = self.position[None] + jnp.cumsum(taken, axis=0)
        return ends - taken, ends

    def _following(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        """The rows [length, B] of each step and those that follow it, and which exist yet."""
        rows = (indices[None] + len(self.position) * jnp.arange(length)[:, None]) % self.capacity
        return rows, jnp.cumsum(~self.is_step[rows], axis=0) == 0

    @property
    def _length(self) -> int:
        return self.capacity // len(self.position)

    def _index(self, rows: jax.Array) -> jax.Array:
        """Where the rows [..., N] of each environment are."""
        num_envs = len(self.position)
        return rows % self._length * num_envs + jnp.arange(num_envs)[None]

"""Replay for stacks of an environment's latest frames. It stores each frame once."""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.algorithms.replay.frames import FrameReplay
from vibe_rl.types import PyTree, Transition


class _Newest(NamedTuple):
    frame: jax.Array
    blanks: jax.Array  # How many of its stack's oldest frames are all zeros.


class StackReplay(FrameReplay):
    """For an observation [K, H, W] that drops its oldest frame and gains one at each step.

    An episode must begin with zeros in all but its newest frame, as Atari's do. A row holds that
    newest frame, and the rows before it hold the rest of its stack.
    """

    depth: int = eqx.field(static=True, default=1)

    @classmethod
    def create(cls, item: Transition, capacity: int, steps: int, num_envs: int) -> Self:
        depth, *sides = item.obs.shape
        newest = _Newest(jnp.zeros(sides, item.obs.dtype), jnp.int32(0))
        # The oldest rows are there only for the stacks of the rows after them.
        capacity = max(capacity, 2 * steps * num_envs) + (depth - 1) * num_envs
        empty = super().create(item._replace(obs=newest), capacity, steps, num_envs)
        return dataclasses.replace(empty, depth=depth)

    def add(self, rollout: Transition) -> Self:
        stale = self._stale(rollout)
        frames = rollout._replace(obs=_newest(rollout.obs), next_obs=_newest(rollout.next_obs))
        added = super().add(frames)
        return dataclasses.replace(added, is_step=added.is_step.at[stale].set(False))

    def slots_for(self, rollout: Transition) -> jax.Array:
        return jnp.concatenate([super().slots_for(rollout), self._stale(rollout)])

    def _stale(self, rollout: Transition) -> jax.Array:
        """The slots whose stacks lose a frame when `rollout` is written."""
        last = self._rows_for(rollout)[0][-1] + 1
        return self._index(last[None] + jnp.arange(1, self.depth)[:, None]).ravel()

    def _observations(self, rows: jax.Array) -> PyTree:
        places = jnp.arange(self.depth)[None]
        earlier = (rows[:, None] - (self.depth - 1 - places) * len(self.position)) % self.capacity
        real = places >= self.data.obs.blanks[rows][:, None]
        return jnp.where(real[..., None, None], self.data.obs.frame[earlier], 0)


def _newest(stacks: jax.Array) -> _Newest:
    """From [T, N, K, H, W]."""
    lit = jnp.cumsum(stacks[:, :, :-1].max(axis=(3, 4)) > 0, axis=2)
    return _Newest(stacks[:, :, -1], (lit == 0).sum(axis=2, dtype=jnp.int32))

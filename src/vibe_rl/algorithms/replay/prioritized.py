"""Prioritised replay (Schaul et al. 2016), in its proportional form."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.replay.base import Replay, ReplayWrapper
from vibe_rl.types import Clock, Transition

_FAN = 16  # The children of a node. They fill one cache line.
_LEAST_ERROR = 1e-6


class PrioritizedReplay(ReplayWrapper):
    """Draws a step in proportion to |td_error| ** alpha, and weighs it to undo that bias.

    The priorities are the leaves of a sum tree, so a draw or a change costs O(log n). A node is
    always summed anew from its children, so rounding errors never build up.
    """

    levels: tuple[jax.Array, ...]
    """From the leaves up. Row r of a level holds the children of entry r of the next."""
    highest: jax.Array
    """The largest priority so far, which each new step gets."""
    alpha: jax.Array
    beta: jax.Array
    """The weights' exponent at the start. It rises to 1 over the budget."""

    @classmethod
    def around(cls, inner: Replay, alpha: float, beta: float) -> Self:
        """For an `inner` that is still empty."""
        rows = [-(-inner.capacity // _FAN)]
        while rows[-1] > 1:
            rows.append(-(-rows[-1] // _FAN))
        levels = tuple(jnp.zeros((count, _FAN), jnp.float32) for count in rows)
        return cls(inner, levels, *(jnp.asarray(x, jnp.float32) for x in (1.0, alpha, beta)))

    def add(self, rollout: Transition) -> Self:
        slots, added = self.slots_for(rollout), super().add(rollout)
        return added._with(slots, jnp.where(added.holds_step(slots), self.highest, 0.0))

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """One step from each of `count` equal parts of the total priority."""
        shares = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count
        rest, nodes = shares * self.levels[-1].sum(), jnp.zeros(count, jnp.int32)
        places = jnp.arange(_FAN)[None]
        for level in reversed(self.levels):
            children = level[nodes]
            before = jnp.cumsum(children, axis=1) - children
            # The last child that begins at or below `rest`. An empty one is never chosen.
            reached = (children > 0) & (before <= rest[:, None])
            first = jnp.argmax(children > 0, axis=1)[:, None]
            child = jnp.where(reached, places, first).max(axis=1)
            rest -= jnp.where(places == child[:, None], before, 0.0).sum(axis=1)
            nodes = nodes * _FAN + child
        return nodes

    def weights(self, indices: jax.Array, clock: Clock) -> jax.Array:
        """(1 / chance) ** beta, as a share of the batch's largest."""
        priorities = self.levels[0][indices // _FAN, indices % _FAN]
        return (priorities.min() / priorities) ** (self.beta + (1.0 - self.beta) * clock.progress)

    def update(self, indices: jax.Array, td_error: jax.Array) -> Self:
        priorities = (jnp.abs(td_error) + _LEAST_ERROR) ** self.alpha
        updated = super().update(indices, td_error)._with(indices, priorities)
        return dataclasses.replace(updated, highest=jnp.maximum(self.highest, priorities.max()))

    def _with(self, slots: jax.Array, priorities: jax.Array) -> Self:
        rows, columns = jnp.divmod(slots, _FAN)
        # Of a slot that comes twice, the larger counts, in whatever order a device writes them.
        leaves = self.levels[0].at[rows, columns].set(priorities)
        levels = [leaves.at[rows, columns].max(priorities)]
        for level in self.levels[1:]:
            sums = levels[-1][rows].sum(axis=1)
            rows, columns = jnp.divmod(rows, _FAN)
            levels.append(level.at[rows, columns].set(sums))
        return dataclasses.replace(self, levels=tuple(levels))

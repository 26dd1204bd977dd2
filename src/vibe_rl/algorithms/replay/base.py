"""What every replay buffer offers."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax

from vibe_rl.types import Clock, PyTree, Transition


class Replay(eqx.Module):
    """Raw transitions on the device, in numbered slots. A method that changes it returns a new one.

    XLA writes a buffer in place as long as it never passes through a `jax.lax.cond`.
    """

    @property
    @abc.abstractmethod
    def capacity(self) -> int:
        """The number of slots."""

    @abc.abstractmethod
    def add(self, rollout: Transition) -> Self:
        """Store a rollout [T, N] over the oldest steps. T and N must be the same at every call."""

    @abc.abstractmethod
    def slots_for(self, rollout: Transition) -> jax.Array:
        """The slots that `add(rollout)` would write, in one flat array. Some may repeat."""

    @abc.abstractmethod
    def holds_step(self, indices: jax.Array) -> jax.Array:
        """Which of these slots may be drawn. The others are empty, or hold only an observation."""

    @abc.abstractmethod
    def episode(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        """The slots [length, B] of each step and those after it, and which are in its episode."""

    @abc.abstractmethod
    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """The indices [count] of the steps to learn from next."""

    @abc.abstractmethod
    def get(
        self, indices: jax.Array, n_step: int = 1, gamma: float = 1.0, key: Any = None
    ) -> tuple[Transition, jax.Array]:
        """Transitions of up to `n_step` steps from `indices`, and each `next_obs`'s discount.

        `key` is for a replay that changes them at random, as hindsight does.
        """

    @abc.abstractmethod
    def cut_episodes(self) -> Self:
        """Truncate each environment's newest step, as the next one will start another episode."""

    def weights(self, indices: jax.Array, clock: Clock) -> jax.Array | None:
        """What each drawn step counts for in the loss, [B]. With None, all count alike."""
        return None

    def update(self, indices: jax.Array, td_error: jax.Array) -> Self:
        """See the size [B] of each drawn step's error, after a gradient step."""
        return self


class ReplayWrapper(Replay):
    """Passes every call on to `inner`. Subclass it, and override only what you change."""

    inner: Replay

    @property
    def capacity(self) -> int:
        return self.inner.capacity

    def add(self, rollout: Transition) -> Self:
        return dataclasses.replace(self, inner=self.inner.add(rollout))

    def slots_for(self, rollout: Transition) -> jax.Array:
        return self.inner.slots_for(rollout)

    def holds_step(self, indices: jax.Array) -> jax.Array:
        return self.inner.holds_step(indices)

    def episode(self, indices: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
        return self.inner.episode(indices, length)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        return self.inner.draw(key, count)

    def get(
        self, indices: jax.Array, n_step: int = 1, gamma: float = 1.0, key: Any = None
    ) -> tuple[Transition, jax.Array]:
        return self.inner.get(indices, n_step, gamma, key)

    def cut_episodes(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.cut_episodes())

    def weights(self, indices: jax.Array, clock: Clock) -> jax.Array | None:
        return self.inner.weights(indices, clock)

    def update(self, indices: jax.Array, td_error: jax.Array) -> Self:
        return dataclasses.replace(self, inner=self.inner.update(indices, td_error))


def is_replay(part: PyTree) -> bool:
    return isinstance(part, Replay)


def replay_in(state: PyTree) -> Replay | None:
    return next(filter(is_replay, jax.tree.leaves(state, is_leaf=is_replay)), None)

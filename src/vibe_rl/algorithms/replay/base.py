"""What every replay buffer offers."""

import abc
from typing import Self

import equinox as eqx
import jax

from vibe_rl.types import PyTree, Transition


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
    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """The indices [count] of the steps to learn from next."""

    @abc.abstractmethod
    def get(self, indices: jax.Array, n_step: int, gamma: float) -> tuple[Transition, jax.Array]:
        """Transitions of up to `n_step` steps from `indices`, and each `next_obs`'s discount."""

    @abc.abstractmethod
    def cut_episodes(self) -> Self:
        """Truncate each environment's newest step, as the next one will start another episode."""


def is_replay(part: PyTree) -> bool:
    return isinstance(part, Replay)


def replay_in(state: PyTree) -> Replay | None:
    return next(filter(is_replay, jax.tree.leaves(state, is_leaf=is_replay)), None)

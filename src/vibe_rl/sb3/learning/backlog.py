"""Steps that have been taken, and that no update has seen yet."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.accel.batching import unaligned_writes
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.types import Transition


class Backlog:
    """A queue of rollouts of any length, which hands out the one length that updates take.

    What is left of a rollout that was cut short thus reaches replay with the next updates.
    """

    def __init__(self, rollouts: Iterable[Transition] = ()) -> None:
        self.rollouts = list(rollouts)

    def __len__(self) -> int:
        """The steps of each environment."""
        return sum(len(rollout.reward) for rollout in self.rollouts)

    def add(self, rollout: Transition, steps: int | None = None) -> None:
        """Queue the first `steps` of it, or all."""
        if steps != 0:
            self.rollouts.append(rollout if steps is None else _part(rollout, slice(steps)))

    def pop(self, steps: int) -> Transition:
        if len(self.rollouts[0].reward) == steps:
            return self.rollouts.pop(0)
        whole = jax.tree.map(lambda *parts: np.concatenate(parts), *self.rollouts)
        self.rollouts = [_part(whole, slice(steps, None))] if len(whole.reward) > steps else []
        return _part(whole, slice(steps))

    def cut_episodes(self) -> None:
        newest = self.rollouts[-1]
        newest.truncated[-1] = ~newest.terminated[-1]  # type: ignore[index]

    def added_to(self, replay: Replay) -> Replay:
        """A copy of `replay` that holds these steps too."""
        replay = jax.tree.map(jnp.copy, replay)
        for rollout in self.rollouts:
            for step in range(len(rollout.reward)):  # One by one, so that it compiles once.
                replay = added(replay, _part(rollout, slice(step, step + 1)))
        return replay


def _part(rollout: Transition, steps: slice) -> Transition:
    return jax.tree.map(lambda column: column[steps], rollout)


@functools.partial(jax.jit, donate_argnums=0)
def added(replay: Replay, rollout: Transition) -> Replay:
    with unaligned_writes(True):
        return replay.add(rollout)

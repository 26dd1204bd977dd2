"""Gathers the steps of episodes that are played side by side, for a data set."""

from typing import Any

import jax
import numpy as np

from vibe_rl.datasets.npz import MAX_BYTES, Arrays, check_size
from vibe_rl.datasets.steps import array_name
from vibe_rl.spaces.layout import Layout, at_path, leaves, unpacked
from vibe_rl.types import Transition


class Tape:
    def __init__(self, layout: Layout, action_space: Any) -> None:
        self._layout, self._actions, self._bytes = layout, leaves(action_space), 0
        self._steps: list[Transition] = []
        self._episodes: list[np.ndarray] = []

    def add(self, episodes: np.ndarray, running: np.ndarray, step: Transition) -> None:
        """One step [N] of the numbered `episodes`, with its actions in the environment's space."""
        if (
            self._bytes <= MAX_BYTES
        ):  # Compiled code calls this, and could not be stopped by an error.
            rows = np.asarray(running)
            self._steps.append(jax.tree.map(lambda x: np.asarray(x)[rows], step))
            self._episodes.append(np.asarray(episodes)[rows])
            self._bytes += sum(x.nbytes for x in jax.tree.leaves(self._steps[-1]))

    def check(self) -> None:
        check_size(self._bytes, "The recording of so many episodes")

    def arrays(self) -> Arrays:
        """Episode after episode. One that was cut short ends as truncated."""
        self.check()
        episodes = np.concatenate(self._episodes)
        order = np.argsort(episodes, kind="stable")
        steps = jax.tree.map(lambda *x: np.concatenate(x)[order], *self._steps)
        last = np.diff(episodes[order], append=-1) != 0
        arrays = {array_name("actions", x): at_path(steps.action, x.path) for x in self._actions}
        arrays["rewards"] = steps.reward
        arrays["terminations"] = steps.terminated
        arrays["truncations"] = steps.truncated | (last & ~steps.terminated)
        for prefix, obs in (("", steps.obs), ("next_", steps.next_obs)):
            parts, mask = unpacked(obs)
            names = (array_name(f"{prefix}observations", part) for part in self._layout.parts)
            arrays |= dict(zip(names, parts, strict=True))
            arrays |= {} if mask is None else {f"{prefix}action_masks": mask}
        return arrays

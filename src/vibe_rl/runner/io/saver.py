"""Saves a run's last whole state, from the run's own thread or, if that is stuck, from another."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import jax
import numpy as np

from vibe_rl.types import PyTree, RunState


class Saver:
    def __init__(self, write: Callable[[RunState], None], wait: Callable[[], None]) -> None:
        self._write, self._wait = write, wait
        self.behind = False  # Whether the latest checkpoint lacks anything.
        self.lacks_training = False  # Whether that includes an update.
        self._lock = threading.Lock()
        self._idle = False
        self._state: RunState | None = None

    def save(self, state: RunState) -> None:
        if self.behind:
            self._write(state)
            self.behind = self.lacks_training = False

    @contextlib.contextmanager
    def standing_by(self, state: RunState | None) -> Iterator[None]:
        """Around work that may get stuck, and that leaves `state` and the run's files alone."""
        self._idle, self._state = True, state
        try:
            yield
        finally:
            with self._lock:
                self._idle, self._state = False, None

    def rescue(self) -> bool:
        """From any thread. Say whether all that was trained is now on disk."""
        with self._lock:
            if not self._idle:
                return False
            if self._state is not None:
                self.save(self._state)
            self._wait()
            return not self.lacks_training


def host_copy(tree: PyTree) -> PyTree:
    """A copy that survives the donation of `tree` to the next chunk."""

    def copy(leaf: jax.Array) -> PyTree:
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        return leaf.copy() if is_key else np.array(leaf)

    return jax.tree.map(copy, tree)

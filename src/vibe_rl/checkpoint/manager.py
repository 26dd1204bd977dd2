"""Periodic checkpoints: background writes, retention and the best one."""

import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from vibe_rl.checkpoint import layout, manifest
from vibe_rl.checkpoint.one_shot import load_checkpoint, load_metadata
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.options import whole_number

if TYPE_CHECKING:
    from vibe_rl.checkpoint.storage import Snapshot

# Each queued write holds a copy of the tree, so a slow disk must hold the caller back.
_MAX_QUEUED_WRITES = 2


class CheckpointsExistError(UsageError, FileExistsError):
    """A fresh start was asked for in a directory that holds checkpoints."""


class CheckpointManager:
    """Writes checkpoints from a background thread, in order. A directory takes one writer.

    A write that fails raises `StorageError` from the next `save`, `wait` or `close`. Methods that
    read first wait for the writes under way.

    Args:
        max_to_keep: How many of the latest checkpoints stay; `None` keeps all. The best one and
            the permanent ones stay besides.
        keep_period: Steps that are multiples of this are permanent.
        save_interval_steps: `save` skips the steps that are not multiples of this.
        async_timeout_secs: How long to wait for a write before raising `StorageError`.
        best_fn: Scores the `metrics` given to `save`. A NaN or infinite score is never the best.
        best_mode: Whether the lowest or the highest score is the best.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        max_to_keep: int | None = 5,
        keep_period: int | None = None,
        save_interval_steps: int = 1,
        async_timeout_secs: float = 7200,
        best_fn: Callable[[dict[str, Any]], float] | None = None,
        best_mode: Literal["min", "max"] = "min",
    ) -> None:
        for name, value in (("max_to_keep", max_to_keep), ("keep_period", keep_period)):
            if value is not None:
                whole_number(name, value, 1)
        if best_mode not in ("min", "max"):
            raise UsageError(f"best_mode must be 'min' or 'max', not {best_mode!r}.")
        self._interval = whole_number("save_interval_steps", save_interval_steps, 1)
        self._max_to_keep, self._keep_period = max_to_keep, keep_period
        self._timeout = async_timeout_secs
        self._best_fn, self._sign = best_fn, 1 if best_mode == "min" else -1

        self.directory = Path(directory).absolute()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot keep checkpoints in {self.directory}: {error.strerror or error}."
            ) from None

        # Orbax is slow to import; doing it here spares the first save.
        from vibe_rl.checkpoint import storage

        self._storage = storage
        self._worker = futures.ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._jobs: deque[futures.Future[None]] = deque()
        self._closed = False
        # Orbax needs thread pools, which Python stops before ordinary atexit handlers run. Only
        # this hook comes early enough to finish the writes of a manager that was never closed.
        if register := getattr(threading, "_register_atexit", None):
            register(_close_at_exit, weakref.ref(self))
        self._lock = threading.Lock()  # Guards the next two lists against the pruning thread.
        self._being_written: list[int] = []
        self._being_marked: list[int] = []
        # The cost and step of each checkpoint that has a score. A lower cost is better.
        self._costs: dict[Path, tuple[float, int]] = {}
        for step in layout.list_steps(self.directory) if best_fn else ():
            # A checkpoint that is damaged, or lacks the metric, is just not a candidate.
            with suppress(StorageError, UsageError, KeyError):
                path = layout.step_path(self.directory, step)
                if math.isfinite(cost := self._cost(manifest.read(path)["metrics"])):
                    self._costs[path] = cost, step

    def save(
        self,
        step: int,
        pytree: Any,
        metrics: Mapping[str, Any] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        force: bool = False,
        keep: bool = False,
    ) -> bool:
        """Copy `pytree` and start writing it, if `step` is on the interval. Say whether it was.

        `force` saves off the interval too, and replaces the step if it exists. `keep` makes the
        checkpoint permanent. The caller may change or donate the arrays as soon as this returns.
        """
        self._require_open()
        step = whole_number("step", step, 0)
        self._collect()
        if not force and step % self._interval:
            return False
        if not force and self._has(step):
            raise UsageError(
                f"{self.directory} already has step {step}. Pass force=True to replace it."
            )
        while self._jobs and len(self._being_written) >= _MAX_QUEUED_WRITES:
            self._await(self._jobs[0])
            self._collect()
        snapshot = self._storage.capture(pytree, metrics, metadata)
        cost = self._cost(snapshot.content["metrics"])
        keep = keep or (self._keep_period is not None and step % self._keep_period == 0)
        with self._lock:
            self._being_written.append(step)
        self._jobs.append(self._worker.submit(self._write, step, snapshot, cost, keep))
        return True

    def mark_best(self, step: int) -> None:
        """Point `best` at `step` once it is written, which keeps it until another is marked."""
        self._require_open()
        step = whole_number("step", step, 0)
        with self._lock:
            if not self._has(step):
                raise layout.no_such_step(self.directory, step)
            self._being_marked.append(step)
        self._jobs.append(self._worker.submit(self._mark, step))

    def restore(self, step: int | None, like: Any) -> Any:
        """Return a step (the latest for `None`) in the form of `like`; see `load_checkpoint`."""
        self._settle()
        return load_checkpoint(self.directory, like, step)

    def metadata(self, step: int | None = None) -> dict[str, Any]:
        """Return what `save` got as `metadata`, after verifying the whole checkpoint."""
        self._settle()
        return load_metadata(self.directory, step)

    def all_steps(self) -> list[int]:
        """The saved steps in rising order, once any write under way has ended."""
        self._settle()
        return layout.list_steps(self.directory)

    def latest_step(self) -> int | None:
        """The highest saved step, or None."""
        return max(self.all_steps(), default=None)

    def best_step(self) -> int | None:
        """The step that is marked as the best, or None."""
        self._settle()
        return layout.best_step(self.directory)

    def set_aside(self, step: int) -> Path:
        """Rename a damaged checkpoint to `damaged_step_N`, freeing its step. Return the path."""
        self._settle()
        return layout.set_aside(self.directory, step)

    def wait(self) -> None:
        """Block until every write has ended."""
        self._settle()
        self._collect()

    def close(self) -> None:
        """Wait for the writes and stop the thread. Reading still works afterwards."""
        self._closed = True
        self._worker.shutdown(wait=False)
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError(f"The manager of {self.directory} is closed. Open a new one.")

    def _has(self, step: int) -> bool:
        return step in self._being_written or layout.has_step(self.directory, step)

    def _cost(self, metrics: dict[str, Any]) -> float:
        score = self._best_fn(metrics) if self._best_fn and metrics else None
        return math.nan if score is None else self._sign * float(score)

    def _await(self, job: futures.Future[None]) -> None:
        if futures.wait([job], self._timeout).not_done:
            raise StorageError(
                f"A checkpoint in {self.directory} was still being written after "
                f"{self._timeout} s. Check the disk, or raise async_timeout_secs."
            )

    def _settle(self) -> None:
        if self._jobs:
            self._await(self._jobs[-1])

    def _collect(self) -> None:
        """Forget the jobs that have ended, and raise the first failure among them."""
        failure = None
        while self._jobs and self._jobs[0].done():
            error = self._jobs.popleft().exception()
            failure = failure or error
        if failure:
            raise failure

    # The methods below run on the background thread.

    def _write(self, step: int, snapshot: "Snapshot", cost: float, keep: bool) -> None:
        try:
            target = layout.step_path(self.directory, step)
            self._storage.write(self.directory, target, snapshot, keep=keep)
        finally:
            with self._lock:
                self._being_written.remove(step)
        had_score = self._costs.pop(target, None)
        if math.isfinite(cost):
            self._costs[target] = cost, step
        if had_score or math.isfinite(cost):
            self._choose_best()
        self._prune()

    def _choose_best(self) -> None:
        scored = sorted(self._costs.values())
        best = next((step for _, step in scored if layout.has_step(self.directory, step)), None)
        if best is None:
            layout.unmark_best(self.directory)
        elif best != layout.best_step(self.directory):
            layout.mark_best(self.directory, best)

    def _mark(self, step: int) -> None:
        try:
            # The step is absent if its write failed, and that has an error of its own.
            if layout.has_step(self.directory, step):
                layout.mark_best(self.directory, step)
        finally:
            with self._lock:
                self._being_marked.remove(step)
        self._prune()

    def _prune(self) -> None:
        if self._max_to_keep is None:
            return
        with self._lock:
            expired = layout.expired(self.directory, self._max_to_keep, self._being_marked)
            retired = [layout.retire(path) for path in expired]
        for path in expired:
            self._costs.pop(path, None)
        for path in retired:
            layout.erase(path)


def _close_at_exit(reference: "weakref.ref[CheckpointManager]") -> None:
    if (manager := reference()) and not manager._closed:
        try:
            manager.close()
        except Exception as error:  # Raising here would skip the remaining exit hooks.
            logging.getLogger("vibe_rl").error(
                "A checkpoint in %s was lost at exit (%s). Close the manager before exiting.",
                manager.directory,
                error,
            )


def initialize_checkpoint_dir(
    directory: str | os.PathLike[str],
    *,
    keep_period: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    **options: Any,
) -> tuple[CheckpointManager, bool]:
    """Open a manager, with `options` as further keywords, and say whether the run resumes.

    If checkpoints exist, `resume` keeps them, `overwrite` deletes them and nothing else, and
    neither raises an error that is both a `FileExistsError` and a `UsageError`.
    """
    if resume and overwrite:
        raise UsageError("resume and overwrite contradict each other. Set only one of them.")
    steps = layout.list_steps(directory)
    if steps and not (resume or overwrite):
        raise CheckpointsExistError(
            f"{os.fspath(directory)} already holds checkpoints, up to step {steps[-1]}. "
            "Set resume to continue from them, or overwrite to delete them."
        )
    # The manager comes first, so that a mistake in its options deletes nothing.
    manager = CheckpointManager(directory, keep_period=keep_period, **options)
    if overwrite:
        layout.clear(manager.directory)
    return manager, resume and bool(steps)

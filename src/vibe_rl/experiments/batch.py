"""Hands jobs to workers, shows their progress, and stops them all cleanly on a signal."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from vibe_rl.errors import Interrupted, StorageError, UsageError
from vibe_rl.experiments.jobs import Checked, Job, RunResult, in_a_line
from vibe_rl.experiments.workers.local import Processes, Threads, Workers
from vibe_rl.experiments.workers.payload import pack
from vibe_rl.experiments.workers.ray_cluster import LOCAL, RayWorkers
from vibe_rl.metrics.jsonl import last_row
from vibe_rl.options import bounded_int
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.io.progress import new_bar
from vibe_rl.runner.signals import StopRequest, stop_requests
from vibe_rl.streams import owns_process
from vibe_rl.workers import cores

log = logging.getLogger("vibe_rl")

MAX_RUNS = 1000

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_LINES = 10.0

Show = Callable[[float, str], None]  # The share that is done, and a few words.


def counted(value: Any, name: str, low: int = 1, high: int = MAX_RUNS) -> int:
    return bounded_int(value, name, low, high)


class Batch:
    def __init__(self, workers: Workers, stop: StopRequest, show: Show) -> None:
        self._workers, self._stop, self.show = workers, stop, show
        self._pending: dict[Future[RunResult | None], Job] = {}
        self.how_to_resume = "the same call"

    @property
    def how_to_resume(self) -> str:
        return self._how_to_resume

    @how_to_resume.setter
    def how_to_resume(self, words: str) -> None:
        self._how_to_resume, self._stop.parting = words, f", and saved. Continue with: {words}"

    @property
    def has_room(self) -> bool:
        return len(self._pending) < self._workers.count

    def submit(self, job: Job) -> None:
        self._pending[self._workers.submit(job)] = job

    def finished(self) -> list[tuple[Job, RunResult | BaseException]]:
        """Wait a moment, and give the jobs that have ended, each with its result or exception."""
        done, _ = wait(self._pending, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
        outcomes = [(future, future.exception() or future.result()) for future in done]
        if self._stop.received or any(outcome is None for _, outcome in outcomes):
            number = self._stop.received or signal.SIGTERM  # Only a worker was signalled.
            raise Interrupted(f"Stopped by {number.name}{self._stop.parting}", number)
        if broken := next((one for _, one in outcomes if isinstance(one, BrokenExecutor)), None):
            raise StorageError(
                "A worker process died. It may have run out of memory, which fewer workers would "
                "help, or been started by a script with no `if __name__ == '__main__':` around the "
                f"call. Continue with: {self.how_to_resume}"
            ) from broken
        return [(self._pending.pop(future), outcome) for future, outcome in outcomes if outcome]

    def run_all(self, jobs: Sequence[Job], total_steps: int) -> list[RunResult | BaseException]:
        """Each job's result or exception, in order."""
        outcomes: dict[RunDir, RunResult | BaseException] = {}
        waiting, ended_steps = list(reversed(jobs)), 0
        while waiting or self._pending:
            while waiting and self.has_room:
                self.submit(waiting.pop())
            for job, outcome in self.finished():
                outcomes[job.run] = outcome
                if isinstance(outcome, BaseException):
                    log.error("%s failed: %s", job.run, in_a_line(outcome))
                    continue
                ended_steps += outcome.steps
                if outcome.error:
                    log.warning("%s met a NaN or an infinity, and has stopped.", job.run)
                else:
                    log.info("%s finished with a return of %.4g.", job.run, outcome.score)
            rows = (last_row(job.run.log_path()) for job in self._pending.values())
            steps = ended_steps + sum(row.get("step", 0) for row in rows)
            self.show(steps / total_steps, f"{len(outcomes)} of {len(jobs)} runs have ended")
        return [outcomes[job.run] for job in jobs]


@contextlib.contextmanager
def open_batch(
    checked: Checked, sample: Job, *, workers: int | None, ray: str | bool | None, bar: bool
) -> Iterator[Batch]:
    """On leaving, whatever still runs saves a checkpoint and stops."""
    count = None if workers is None else counted(workers, "workers")
    if not isinstance(ray, str | bool | None) or ray == "":
        raise UsageError(f"ray is True, for a local instance, or an address, not {ray!r:.60}.")
    if checked.one_instance and count is None:
        log.info("The runs train one at a time, as the environment allows only one instance.")
        count = 1
    # Programs that span devices wait for each other's collectives if two start at once.
    here = 1 if checked.devices > 1 else count or cores()
    # No signal wakes a thread that is stuck in an environment, so a command uses a process even
    # for one run at a time. A script stays in its own, where it needs no `__main__` guard.
    in_threads = not ray and (checked.in_threads or checked.devices > 1)
    if not (in_threads or ray) and here == 1:
        in_threads = not (owns_process() and _can_be_sent(sample))
    if not in_threads:
        pack(sample)  # So that what cannot be sent is refused before any file is written.
    pool: Workers
    if ray:
        pool = RayWorkers(LOCAL if ray is True else ray, count, checked.devices)
    else:
        pool = Threads(here) if in_threads else Processes(here)
    with stop_requests(listen=True) as stop, contextlib.closing(pool), _display(bar) as show:
        yield Batch(pool, stop, show)


def _can_be_sent(job: Job) -> bool:
    try:
        pack(job)
    except UsageError:
        return False
    return True


@contextlib.contextmanager
def _display(bar: bool) -> Iterator[Show]:
    if not (bar and sys.stderr.isatty()):
        last_line = time.monotonic()

        def write(share: float, words: str) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                log.info("%.0f%% | %s", 100 * share, words)
                last_line = time.monotonic()

        yield write
        return
    with new_bar(transient=True) as shown:
        task = shown.add_task("compiling", total=1)
        yield lambda share, words: shown.update(task, completed=share, description=words)

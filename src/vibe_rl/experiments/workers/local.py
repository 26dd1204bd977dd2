"""The threads or processes of this machine, as a place where jobs run."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import wait
from typing import Any, NamedTuple, Protocol

from vibe_rl.errors import Interrupted
from vibe_rl.experiments.jobs import Job, RunResult, run_job
from vibe_rl.experiments.workers.payload import Payload, pack, run_payload
from vibe_rl.runner.compile.identity import experiment

_IDLE_SECONDS = 5


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many jobs run at once."""

    def submit(self, job: Job) -> Future[RunResult | None]:
        """The result is None if the job was stopped."""

    def close(self) -> None:
        """Drop the jobs that wait, let those that run save a checkpoint, and end."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """For JAX environments. Compiled code runs outside the interpreter's lock, and is shared."""

    def __init__(self, count: int) -> None:
        self.count, self._stop = count, threading.Event()
        self._pool = ThreadPoolExecutor(count, "vibe_rl_run")

    def submit(self, job: Job) -> Future[RunResult | None]:
        return self._pool.submit(self._run, job)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._stop.set()
        self._pool.shutdown()

    def _run(self, job: Job) -> RunResult | None:
        experiment.set(self._stop)  # The pool's threads end with it.
        try:
            return run_job(job, self._stop)
        except Interrupted:
            return None


class _Flag(NamedTuple):
    """An event in shared memory. It has no lock, which a killed worker could take with it."""

    cell: Any

    def set(self) -> None:
        self.cell.value = 1

    def is_set(self) -> bool:
        return bool(self.cell.value)


class Processes:
    """For Gymnasium environments. Spawned, as a fork of a process with JAX in it can deadlock."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.count, self._stop = count, _Flag(context.RawValue("b"))
        self._pool = ProcessPoolExecutor(count, context, _start_worker, (self._stop,))

    def submit(self, job: Job) -> Future[RunResult | None]:
        return self._pool.submit(_run_in_worker, pack(job))

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)


# These two are a worker process's own.
_stop: _Flag
_busy = threading.Lock()


def _start_worker(stop: _Flag) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Between runs, it is the parent's to answer.
    threading.Thread(target=_end_when_abandoned, daemon=True).start()


def _end_when_abandoned() -> None:
    """A killed parent's worker would train on, and keep its run locked against `resume`.

    And a killed worker may leave the queue locked, so that the order to end never arrives.
    """
    parent, idle = multiprocessing.parent_process(), 0
    assert parent is not None
    while idle < _IDLE_SECONDS and not wait([parent.sentinel], 1):
        idle += _stop.is_set() and not _busy.locked()
    os._exit(1)


def _run_in_worker(payload: Payload) -> RunResult | None:
    with _busy:
        return None if _stop.is_set() else run_payload(payload, _stop)

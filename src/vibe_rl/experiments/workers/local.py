"""The threads or processes of this machine, as a place where jobs run."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from vibe_rl.errors import Interrupted
from vibe_rl.experiments.jobs import Job, RunResult, run_job
from vibe_rl.experiments.workers.payload import Payload, pack, run_payload
from vibe_rl.metrics.console import setup_logging
from vibe_rl.runner.compile.identity import experiment
from vibe_rl.runner.signals import GRACE_SECONDS, has_run_to_save
from vibe_rl.streams import owns_process
from vibe_rl.workers import become_worker, end_workers, shared_bytes

_IDLE_SECONDS = 5


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many jobs run at once."""

    def submit(self, job: Job) -> Future[RunResult | None]:
        """The result is None if the job was stopped."""

    def close(self) -> None:
        """Drop the jobs that wait, let those that run save a checkpoint, and end."""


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
        self.cell[0] = 1

    def is_set(self) -> bool:
        return bool(self.cell[0])


class Processes:
    """For Gymnasium environments. Spawned, as a fork of a process with JAX in it can deadlock."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.count, self._stop = count, _Flag(shared_bytes(1))
        self._pool = ProcessPoolExecutor(
            count, context, _start_worker, (self._stop, owns_process())
        )

    def submit(self, job: Job) -> Future[RunResult | None]:
        return self._pool.submit(_run_in_worker, pack(job))

    def close(self) -> None:
        self._stop.set()
        processes = list(self._pool._processes.values())  # It has no public way to end them.
        try:
            self._pool.shutdown(cancel_futures=True)
        finally:  # After a second signal, they have until their own deadline to save.
            end_workers(processes, GRACE_SECONDS + 1)


_stop: _Flag  # A worker process's own.


def _start_worker(stop: _Flag, of_a_command: bool) -> None:
    global _stop
    _stop = stop
    become_worker()
    if of_a_command:
        setup_logging(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The executor ends idle workers with it.
    threading.Thread(target=_end_when_stopped, daemon=True).start()


def _end_when_stopped() -> None:
    """The order to end may never be read: an environment can hang before its run has begun.

    And a killed worker may leave the queue locked.
    """
    idle = 0
    while idle < _IDLE_SECONDS:
        time.sleep(1)
        idle = idle + 1 if _stop.is_set() and not has_run_to_save() else 0
    os._exit(1)


def _run_in_worker(payload: Payload) -> RunResult | None:
    return None if _stop.is_set() else run_payload(payload, _stop)

"""The threads or processes of this machine, as a place where jobs run."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import wait
from typing import Any, Protocol

from vibe_rl.errors import Interrupted
from vibe_rl.experiments.jobs import Job, RunResult, run_job
from vibe_rl.experiments.shipping import Parcel, pack, run_parcel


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
        try:
            return run_job(job, self._stop)
        except Interrupted:
            return None


class Processes:
    """For Gymnasium environments. Spawned, as a fork of a process with JAX in it can deadlock."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.count, self._stop = count, context.Event()
        self._pool = ProcessPoolExecutor(count, context, _start_worker, (self._stop,))

    def submit(self, job: Job) -> Future[RunResult | None]:
        return self._pool.submit(_run_in_worker, pack(job))

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)


_stop: Any = None  # In a worker process, the pool's event.


def _start_worker(stop: Any) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Between runs, it is the parent's to answer.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """After a kill, a worker that trained on would keep its run locked against `resume`."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _run_in_worker(parcel: Parcel) -> RunResult | None:
    return None if _stop.is_set() else run_parcel(parcel, _stop)

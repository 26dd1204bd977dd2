"""What every worker process needs: to end with its parent, and to be ended by it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from vibe_rl.errors import StorageError
from vibe_rl.streams import protect_streams

STOP_SIGNALS = tuple(
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)
_SECONDS_TO_END = 3.0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shared_bytes(size: int) -> Any:
    """Zeros to share with workers. They have no name, so no way of ending leaves them behind."""
    try:
        return multiprocessing.RawArray("B", size)
    except OSError as error:
        raise StorageError(
            f"Could not share memory with worker processes: {error.strerror}. "
            "It needs room in /dev/shm or in the temporary directory."
        ) from error


def become_worker() -> None:
    """Call this first in a child of `multiprocessing`. From then on, only its parent stops it.

    Ctrl-C and schedulers signal every process, but a worker has to serve until the run is saved.
    """
    for number in STOP_SIGNALS:
        # Unlike SIG_IGN, a handler is not passed on to a simulator that the worker starts.
        signal.signal(number, lambda *_: None)
    protect_streams()
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The kernel kills us when the parent's end of this pipe closes. The thread below cannot
        # run while C code holds the interpreter's lock.
        pipe = parent.sentinel
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)

    def end_with_parent() -> None:
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=end_with_parent, name="parent", daemon=True).start()


def end_workers(processes: Sequence[BaseProcess], seconds: float = _SECONDS_TO_END) -> None:
    """Give workers that were told to end some `seconds` to do so, and kill the rest."""
    deadline = time.monotonic() + seconds
    try:
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def how_it_ended(process: BaseProcess) -> str:
    """Such as "was killed by SIGKILL", for a worker that no longer answers."""
    process.join(1)
    code = process.exitcode
    if code is None:
        return "closed its connection"
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"

"""Turns SIGINT and SIGTERM into a request that the driver answers between chunks."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@dataclasses.dataclass
class StopRequest:
    received: signal.Signals | None = None


@contextlib.contextmanager
def stop_requests(*, listen: bool) -> Iterator[StopRequest]:
    """A second Ctrl-C takes its usual, immediate effect. Only the main thread can listen."""
    request = StopRequest()
    if not listen or threading.current_thread() is not threading.main_thread():
        yield request
        return

    def note(number: int, frame: FrameType | None) -> None:
        # Launchers such as `uv run` may pass SIGTERM on to a process that has it already.
        if request.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.received = signal.Signals(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

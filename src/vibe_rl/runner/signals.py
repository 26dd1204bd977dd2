"""Turns SIGINT and SIGTERM into a request that the driver answers between chunks."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from vibe_rl.errors import Interrupted
from vibe_rl.runner.distributed.process_group import ProcessGroup


@dataclasses.dataclass
class StopRequest:
    received: signal.Signals | None = None
    event: threading.Event | None = None  # How another thread asks.

    def made_by_any(self, group: ProcessGroup) -> bool:
        asked = self.event is not None and self.event.is_set()
        numbers, events = zip(*group.all_gather((self.received or 0, asked)), strict=True)
        if any(numbers) and self.received is None:
            self.received = signal.Signals(max(numbers))
        return any(numbers) or any(events)

    def error(self, more: str) -> Interrupted:
        """A request through the event counts as a Ctrl-C."""
        cause = "on request" if self.received is None else f"by {self.received.name}"
        return Interrupted(f"Stopped {cause}{more}", self.received or signal.SIGINT)


@contextlib.contextmanager
def stop_requests(*, listen: bool, event: threading.Event | None = None) -> Iterator[StopRequest]:
    """A second Ctrl-C takes its usual, immediate effect. Only the main thread can listen."""
    request = StopRequest(event=event)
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

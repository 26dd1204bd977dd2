"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop, and sees that it is answered in time.

1. The signal is acknowledged at once, and the driver saves when its chunk ends.
2. After `GRACE_SECONDS`, or on a second signal, whatever is `interruptible` gives way.
3. If the run is stuck in compiled code, another thread saves its last whole state.
4. A process of our own then ends, as it always does soon after a second signal.
"""

import contextlib
import contextvars
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from vibe_rl.errors import Interrupted
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.streams import owns_process
from vibe_rl.workers import STOP_SIGNALS

log = logging.getLogger("vibe_rl")

GRACE_SECONDS = 3.0
_SECONDS_TO_GIVE_WAY = 0.5
_SECONDS_TO_CLOSE = 2.0
_SECONDS_AFTER_SECOND_SIGNAL = 5.0
_SECONDS_BETWEEN_LOOKS = 0.1
_ECHO_SECONDS = 1.0
# Wakes the main thread from a system call. It is ignored by default, so a late one does no harm.
_WAKE = getattr(signal, "SIGURG", None)

# Saves from any thread, and says how to go on. None if the run cannot be saved just now.
Rescue = Callable[[], str | None]

_current: contextvars.ContextVar["StopRequest | None"] = contextvars.ContextVar(
    "stop", default=None
)
_rescues: dict["StopRequest", Rescue] = {}  # Of the runs in all threads.


class StopRequest:
    def __init__(self, event: threading.Event | None = None) -> None:
        self.received: signal.Signals | None = None
        self.event = event  # How another thread or process asks.
        self.overdue = False
        self.can_give_way = False  # Inside `interruptible`.
        self.parting = ""  # How to go on, where this request stands for several runs.

    @property
    def made(self) -> bool:
        return self.received is not None or (self.event is not None and self.event.is_set())

    def made_by_any(self, group: ProcessGroup) -> bool:
        numbers, asked = zip(*group.all_gather((self.received or 0, self.made)), strict=True)
        if any(numbers) and self.received is None:
            self.received = signal.Signals(max(numbers))
        return any(asked)

    def error(self, more: str = ".") -> Interrupted:
        """A request through the event counts as a Ctrl-C."""
        cause = "on request" if self.received is None else f"by {self.received.name}"
        return Interrupted(f"Stopped {cause}{more}", self.received or signal.SIGINT)

    @contextlib.contextmanager
    def rescuing(self, rescue: Rescue) -> Iterator[None]:
        """Meanwhile, this thread's work has a deadline, and gives way only where it can."""
        token, _rescues[self] = _current.set(self), rescue
        try:
            yield
        finally:
            del _rescues[self]
            _current.reset(token)


class interruptible:
    """Around work that may be abandoned. An overdue request raises `Interrupted` inside it."""

    def __enter__(self) -> None:
        self._request = request = _current.get()
        if request is not None:
            if request.overdue:
                raise request.error()
            request.can_give_way = True

    def __exit__(self, *exception: object) -> None:
        if self._request is not None:
            self._request.can_give_way = False


def has_run_to_save() -> bool:
    return bool(_rescues)


@contextlib.contextmanager
def stop_requests(*, listen: bool, event: threading.Event | None = None) -> Iterator[StopRequest]:
    """Only the main thread can listen. Outside `rescuing`, a second signal raises at once."""
    request = StopRequest(event)
    if not listen or threading.current_thread() is not threading.main_thread():
        yield request
        return
    tally = _Tally()

    def give_way(*_: Any) -> None:
        if request.overdue and request.can_give_way:
            request.can_give_way = False
            raise request.error()

    def note(number: int, frame: FrameType | None) -> None:
        request.received = signal.Signals(number)
        if tally.add(number) == 2 and request in _rescues:
            request.overdue = True
            give_way()
        elif tally.count >= 2:
            raise KeyboardInterrupt if number == signal.SIGINT else request.error()

    handlers: dict[signal.Signals, Any] = dict.fromkeys(STOP_SIGNALS, note)
    hang_up = getattr(signal, "SIGHUP", None)
    if hang_up and signal.getsignal(hang_up) != signal.SIG_DFL:
        del handlers[hang_up]  # As under nohup, or where the caller has another use for it.
    if _WAKE:
        handlers[_WAKE] = give_way
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        with contextlib.closing(_Watcher(request, set(handlers) - {_WAKE})):
            yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _Tally:
    """Launchers such as `uv run` pass a signal on to a process that has it already."""

    def __init__(self) -> None:
        self.count, self._latest = 0, 0.0

    def add(self, number: int) -> int:
        now = time.monotonic()
        if not self.count or number == signal.SIGINT or now - self._latest > _ECHO_SECONDS:
            self.count, self._latest = self.count + 1, now
        return self.count


class _Watcher:
    """A thread that hears signals even while compiled code keeps Python's handlers waiting."""

    def __init__(self, request: StopRequest, numbers: set[Any]) -> None:
        self._request, self._numbers = request, numbers
        self._closed = threading.Event()
        self._reader, self._writer = socket.socketpair()
        self._reader.settimeout(None if request.event is None else _SECONDS_BETWEEN_LOOKS)
        self._writer.setblocking(False)
        self._other_reader = signal.set_wakeup_fd(self._writer.fileno())
        self._thread = threading.Thread(target=self._listen, name="signals", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        signal.set_wakeup_fd(self._other_reader)
        with self._reader, self._writer:
            self._writer.shutdown(socket.SHUT_WR)
            self._thread.join()

    def _listen(self) -> None:
        request, tally, enforcing = self._request, _Tally(), False
        while (numbers := self._heard()) is not None:
            for number in filter(self._numbers.__contains__, numbers):
                request.received, before = signal.Signals(number), tally.count
                if tally.add(number) == 2 > before and owns_process():
                    _in_background(_exit_later, request.error(", without waiting any longer."))
                elif not before and request.event is None:  # Otherwise a parent speaks for it.
                    name = request.received.name
                    log.warning("Stopping on %s. A second signal ends it without waiting.", name)
            if request.made and not enforcing:
                enforcing = True
                _in_background(self._enforce)

    def _heard(self) -> bytes | None:
        try:
            numbers = self._reader.recv(64)
        except TimeoutError:
            return None if self._closed.is_set() else b""
        if self._other_reader != -1:  # Such as asyncio's.
            with contextlib.suppress(OSError):
                os.write(self._other_reader, numbers)
        return numbers or None

    def _enforce(self) -> None:
        if self._closed.wait(GRACE_SECONDS):
            return
        for request in list(_rescues):
            request.overdue = request.made
        if _WAKE:
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
        while not self._closed.wait(_SECONDS_TO_GIVE_WAY):
            try:
                words = [rescue() for request, rescue in list(_rescues.items()) if request.made]
            except OSError as error:
                log.error("%s", error)
                return
            if words and all(words):
                if not owns_process():
                    log.warning("The run is saved. It stops when its current step returns.")
                elif not self._closed.wait(_SECONDS_TO_CLOSE):
                    _exit(self._request.error(self._request.parting or words[0] or ""))
                return


def _in_background(work: Callable[..., None], *args: Any) -> None:
    threading.Thread(target=work, args=args, name="stopping", daemon=True).start()


def _exit_later(stop: Interrupted) -> None:
    time.sleep(_SECONDS_AFTER_SECOND_SIGNAL)
    _exit(stop)


def _exit(stop: Interrupted) -> None:
    """Workers end with us. Python's own exit would wait for the thread that is stuck."""
    print(stop, file=sys.stderr, flush=True)
    os._exit(128 + stop.signal_number)

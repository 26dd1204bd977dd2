"""Lets a signal interrupt the user's code, and never the bookkeeping in between.

An update consumes the old weights. A `KeyboardInterrupt` just before the new ones are kept would
leave a model with neither.
"""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class Shield:
    def __init__(self) -> None:
        self._open = False
        self._held: BaseException | None = None

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        """Handlers still run at once. Outside `expose`, what they raise waits for `release`."""
        is_main = threading.current_thread() is threading.main_thread()
        usual = {number: signal.getsignal(number) for number in signal.Signals if is_main}
        ours = {n: functools.partial(self._handle, x) for n, x in usual.items() if callable(x)}
        try:
            for number, handler in ours.items():
                signal.signal(number, handler)
            yield
        finally:
            for number, handler in ours.items():
                if signal.getsignal(number) is handler:  # A callback may have set its own.
                    signal.signal(number, usual[number])
            self.release()

    def expose(self, function: Callable[..., T], *args: Any) -> T:
        """Call the user's code, which may be slow or stuck."""
        self._open = True
        try:
            return function(*args)
        finally:
            self._open = False

    def hold(self, error: BaseException) -> None:
        self._held = self._held or error

    def release(self) -> None:
        if self._held is not None:
            error, self._held = self._held, None
            raise error

    def _handle(self, handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            if self._open:
                raise
            self.hold(error)

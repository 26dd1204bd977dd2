"""Lets the runs of one process share their traced and compiled programs."""

import collections
import contextlib
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

from vibe_rl.runner.compile.identity import Computation

T = TypeVar("T")

MAX_PROGRAMS = 48  # A run has three.

_lock = threading.Lock()
_recent: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def shared(
    key: tuple[Hashable, ...], build: Callable[[], T], usable: Callable[[T], bool] = bool
) -> T:
    """What `build` gave for an equal key. A key with a None in it is never shared."""
    if any(part is None for part in key):
        return build()
    with _lock:
        found = _recent.pop(key, None)
        _recent[key] = found = found if found is not None and usable(found) else build()
        if len(_recent) > MAX_PROGRAMS:
            _recent.popitem(last=False)
        return found


class Program:
    """`jax.jit(function, **options)`, traced and compiled once for all that have the same key."""

    def __init__(self, function: Callable[..., Any], *key: Hashable, **options: Any) -> None:
        self._function, self._key = function, key
        self._slot = shared(
            (function.__qualname__, *key), lambda: _Slot(function.__name__, options), _Slot.intact
        )

    def __call__(self, *args: Any) -> Any:
        slot = self._slot
        if not slot.compiled:
            with slot.first_call:  # Threads that start together wait for one compilation.
                if not slot.compiled:
                    result = self._through(slot.jitted, args)
                    slot.compiled = True
                    return result
        return self._through(slot.jitted, args)

    def prepare(self, *args: Any) -> None:
        """Trace here, and compile in another thread, for a later call with such arguments."""
        slot = self._slot
        if slot.compiled or not slot.first_call.acquire(blocking=False):
            return

        def finish(lowered: jax.stages.Lowered) -> None:
            with contextlib.suppress(Exception):  # The call will meet it again, and raise it.
                lowered.compile()
            slot.first_call.release()

        try:
            threading.Thread(target=finish, args=[self.lower(*args)], name="compile").start()
        except BaseException:
            slot.first_call.release()
            raise

    def eval_shape(self, *args: Any) -> Any:
        return self._through(self._slot.jitted.eval_shape, args)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        return self._through(self._slot.jitted.lower, args)

    def _through(self, entry: Callable[..., T], args: tuple[Any, ...]) -> T:
        # Any tracing uses the caller's own function. An earlier run's may have changed since.
        self._slot.caller.program = self
        try:
            return entry(*args)
        finally:
            self._slot.caller.program = None


class _Slot:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.caller = caller = threading.local()
        self.options, self.first_call, self.compiled = options, threading.Lock(), False
        self._traced = traced = list[Computation]()

        def call(*args: Any) -> Any:
            traced.extend(part for part in caller.program._key if isinstance(part, Computation))
            return caller.program._function(*args)

        call.__name__ = name
        self.jitted = jax.jit(call, **options)

    def intact(self) -> bool:
        """A compiled program may go on reading the NumPy arrays that it was traced with."""
        return all(known.intact() for known in self._traced)

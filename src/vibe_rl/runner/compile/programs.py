"""Lets the runs of one process share their traced and compiled programs.

An environment is known by what it computes, not by `==`: it may be unhashable, may have been
changed since the last run, or may read a global.
"""

import collections
import contextlib
import dataclasses
import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.spaces.records import space_to_json

T = TypeVar("T")

MAX_PROGRAMS = 48  # A run has three.
# Their Python rules only matter to a derivative, and training takes none of an environment.
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")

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
        self.first_call, self.compiled = threading.Lock(), False
        self._traced = traced = list[Computation]()

        def call(*args: Any) -> Any:
            traced.extend(part for part in caller.program._key if isinstance(part, Computation))
            return caller.program._function(*args)

        call.__name__ = name
        self.jitted = jax.jit(call, **options)

    def intact(self) -> bool:
        """A compiled program may go on reading the NumPy arrays that it was traced with."""
        return all(_digest(known.jaxpr) == known.digest for known in self._traced)


@dataclasses.dataclass(frozen=True)
class Computation:
    """Equal for functions with the same operations and constants."""

    digest: bytes
    structure: Any
    jaxpr: Any = dataclasses.field(compare=False, repr=False)


def agent_identity(agent: Agent) -> Hashable:
    """All of an agent but its float settings. None where it holds code of the user's own."""
    task = agent.task
    if task.encoder is not None or not type(agent).__module__.startswith("vibe_rl."):
        return None
    # Gymnasium takes bounds that are merely close for equal.
    spaces = repr([space_to_json(task.observation_space), space_to_json(task.action_space)])
    return hashlib.sha256(spaces.encode()).digest(), jax.tree.structure(agent)


def computation_identity(function: Callable[..., Any], *args: Any) -> Computation | None:
    """None for a function that calls back into Python."""
    jaxpr, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
    try:
        return Computation(_digest(jaxpr), jax.tree.structure((args, result)), jaxpr)
    except _OpaqueError:
        return None


def _digest(jaxpr: Any) -> bytes:
    digest = hashlib.sha256()
    for piece in _pieces(jaxpr):
        digest.update(b"%d:" % len(piece) + piece)
    return digest.digest()


class _OpaqueError(Exception):
    """The computation calls back into Python, or holds something that can change."""


def _pieces(value: Any) -> Iterator[bytes]:
    if hasattr(value, "eqns"):
        yield from _jaxpr_pieces(value)
    elif type(value) in (tuple, list) or any(hasattr(x, "eqns") for x in _fields(value)):
        yield b"%d items" % len(value)
        for item in value:
            yield from _pieces(item)
    elif hasattr(type(value), "__array__"):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        yield from (f"{array.dtype}{array.shape}".encode(), array.tobytes())
    else:
        yield repr(value).encode()


def _fields(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else ()


def _jaxpr_pieces(closed: Any) -> Iterator[bytes]:
    jaxpr, numbers = getattr(closed, "jaxpr", closed), dict[int, int]()
    if jaxpr.effects:
        raise _OpaqueError

    def atoms(found: Any) -> Iterator[bytes]:
        yield b"%d atoms" % len(found)
        for atom in found:
            yield repr(atom.aval).encode()
            if hasattr(atom, "val"):
                yield from _pieces(atom.val)
            else:
                yield b"v%d" % numbers.setdefault(id(atom), len(numbers))

    yield from _pieces(list(getattr(closed, "consts", ())))
    yield from atoms([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name.encode()
        for name, param in equation.params.items():
            if not callable(param) or isinstance(param, type | jax.sharding.Mesh):
                yield from _pieces([name, param])
            elif equation.primitive.name not in _DERIVATIVE_RULES:
                raise _OpaqueError
        yield from atoms(equation.invars)
        yield from atoms(equation.outvars)
    yield from atoms(jaxpr.outvars)

"""When two agents, or two environments, compute the same and so can share a compiled program.

An environment is known by what it computes, not by `==`: it may be unhashable, may have been
changed since the last run, or may read a global.
"""

import contextvars
import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from vibe_rl.accel.switch import is_plain
from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.registry import BUILT_IN
from vibe_rl.spaces.records import space_to_json
from vibe_rl.types import PyTree

# Their Python rules only matter to a derivative, and training takes none of an environment.
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")

experiment = contextvars.ContextVar[Hashable]("experiment", default=None)
"""Stands for the call, such as `train_seeds`, that started this thread's run."""


@dataclasses.dataclass(frozen=True)
class Computation:
    """Equal for functions with the same operations and constants."""

    digest: bytes
    structure: Any
    jaxpr: Any = dataclasses.field(compare=False, repr=False)

    def intact(self) -> bool:
        return _digest(self.jaxpr) == self.digest

    @functools.cached_property
    def checksum(self) -> str:
        """The same in another process, where JAX's own functions have other addresses."""
        text = re.sub(rb" at 0x[0-9a-fA-F]+", b"", b"\0".join(_pieces(self.jaxpr)))
        return hashlib.sha256(text).hexdigest()[:16]


def agent_identity(agent: Agent) -> Hashable:
    """All of an agent but its float settings, or None if its programs cannot be shared.

    The user's code may read a global that a notebook changes between two calls, so only the runs
    of one experiment share it.
    """
    task = agent.task
    fixed = task.optimizer is None and any(type(agent) is known.agent for known in BUILT_IN)
    scope = "always" if fixed else experiment.get()
    if scope is None or task.encoder is not None:  # Each run builds its encoder anew.
        return None
    # Gymnasium takes bounds that are merely close for equal.
    spaces = repr([space_to_json(task.observation_space), space_to_json(task.action_space)])
    return hashlib.sha256(spaces.encode()).digest(), jax.tree.structure(agent), scope, is_plain()


def optimizer_identity(optimizer: Any, weights: PyTree) -> str:
    """A short text that differs between optimisers that would update `weights` differently."""

    def first_step(weights: PyTree, grads: PyTree, value: jax.Array) -> PyTree:
        more = {"value": value, "grad": grads, "value_fn": optax.tree.sum}
        update = optax.with_extra_args_support(optimizer).update
        return update(grads, optimizer.init(weights), weights, **more)

    found = computation_identity(first_step, weights, weights, np.float32(0))
    return "opaque" if found is None else found.digest.hex()[:8]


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

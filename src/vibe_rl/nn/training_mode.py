"""Layers that act differently in a gradient step, as dropout and batch norm do.

A network is always called as `network(x)`. A layer asks `training_key` whether it is being trained,
so no loss and no container has to pass a key down or a state back up.
"""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax

from vibe_rl.errors import UsageError
from vibe_rl.trees import by_name
from vibe_rl.types import PyTree

T = TypeVar("T")


@dataclasses.dataclass
class _Pass:
    """One call of `in_training_mode`. It knows the network's parts by identity."""

    parts: set[int]
    key: jax.Array
    draws: int = 0
    written: dict[int, jax.Array] = dataclasses.field(default_factory=dict)


_passes = contextvars.ContextVar[tuple[_Pass, ...]]("passes", default=())


class Buffer(eqx.Module):
    """A float array of a layer that is saved with its weights, but that no optimiser changes."""

    value: jax.Array

    def write(self, value: jax.Array) -> None:
        """Give the buffer this value once the gradient step is over. Outside one, do nothing."""
        if current := _pass_of(self):
            current.written[id(self)] = jax.lax.stop_gradient(value).astype(self.value.dtype)


class Setting(Buffer):
    """A layer's hyperparameter, which may be a config's traced float. A warm start leaves it be."""


def training_key(layer: eqx.Module) -> jax.Array | None:
    """A new random key if `layer` is part of a network in training mode, and otherwise None."""
    if (current := _pass_of(layer)) is None:
        return None
    current.draws += 1
    return jax.random.fold_in(current.key, current.draws)


def in_training_mode(
    function: Callable[[PyTree], T], network: PyTree, key: jax.Array
) -> tuple[T, PyTree]:
    """`function(network)` in training mode, and the network with the new values of its buffers.

    Only that very object is affected: a copy of it, or a target network, acts as it always does.
    A layer that writes a buffer must not be called inside a further `jit`, `vmap` or `scan`.
    """
    current = _Pass(set(), jax.random.fold_in(key, 2**31))  # Apart from the caller's own draws.
    jax.tree.leaves(network, is_leaf=lambda part: bool(current.parts.add(id(part))))  # type: ignore[func-returns-value]
    token = _passes.set((current, *_passes.get()))
    try:
        result = function(network)
    finally:
        _passes.reset(token)

    def renewed(part: PyTree) -> PyTree:
        return Buffer(current.written[id(part)]) if id(part) in current.written else part

    return result, jax.tree.map(renewed, network, is_leaf=_is_buffer)


def split_buffers(network: PyTree) -> tuple[PyTree, PyTree]:
    """The weights, which are what an optimiser sees, and the buffers. `eqx.combine` joins them."""
    for name, leaf in by_name(network).items():
        if not (eqx.is_inexact_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)):
            raise UsageError(
                f"A network holds only float arrays, but its {name} is {leaf!r:.60}. Make that a "
                "static field, or wrap a module of equinox.nn in vibe_rl.nn.Batched."
            )
    return eqx.partition(network, lambda part: not _is_buffer(part), is_leaf=_is_buffer)


def _is_buffer(part: PyTree) -> bool:
    return isinstance(part, Buffer)


def _pass_of(part: eqx.Module) -> _Pass | None:
    return next((known for known in _passes.get() if id(part) in known.parts), None)

"""A whole multilayer perceptron as one kernel forward, and one backward."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from vibe_rl.accel.kernels import library

Arrays = Sequence[jax.Array]

_CODES = {None: 0, "relu": 1, "tanh": 2}
_BLOCK = 128  # The rows that pass through all layers together.
_MAX_PARTS = 16
# Waking a thread takes as long as about this many multiplications.
_WORTH_A_THREAD = 2**21
_MAX_SPARE = 2**21  # The floats that the parts' own sums of gradients may take.


class _Activations(NamedTuple):
    hidden: str
    last: str | None


def fusable(x: Any, parameters: Arrays, activation: str) -> bool:
    """`parameters` are each layer's weight and bias in turn."""
    if not parameters or activation not in _CODES or library.obstacle():
        return False
    if not (library.fits(x, *parameters) and x.ndim == 2):
        return False
    width = x.shape[1]
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        if bias.ndim != 1 or weight.shape != (width, width := bias.size):
            return False
    return True


def fused_mlp(x: jax.Array, parameters: Arrays, activation: str, activate_output: bool) -> Any:
    """For arguments that are `fusable`."""
    kinds = _Activations(activation, activation if activate_output else None)
    return _mlp(kinds, x, tuple(parameters))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mlp(kinds: _Activations, x: jax.Array, parameters: Arrays) -> jax.Array:
    return _forward(kinds, x, parameters, saves=False)[-1]


def _with_saved(kinds: _Activations, x: Any, parameters: Any) -> tuple[jax.Array, Any]:
    values = x.value, tuple(part.value for part in parameters)
    kernel = functools.partial(_forward, kinds, saves=True)
    outputs = library.differentiable(kernel, functools.partial(_plain, kinds))(*values)
    # JAX keeps only arrays and structure between the passes, so None says "not wanted".
    wanted = [() if wish else None for wish in (x.perturbed, any(p.perturbed for p in parameters))]
    return outputs[-1], (*values, outputs, wanted)


def _gradients(kinds: _Activations, saved: Any, gradient: Any) -> tuple[Any, Any]:
    *values, wanted = saved
    if isinstance(gradient, SymbolicZero):
        return None, None
    wanted = tuple(wish is not None for wish in wanted)

    def plain(gradient: jax.Array, x: jax.Array, parameters: Arrays, _: Arrays) -> Any:
        both = jax.vjp(lambda *args: _plain(kinds, *args)[-1], x, parameters)[1](gradient)
        return tuple(part if wish else None for part, wish in zip(both, wanted, strict=True))

    kernel = functools.partial(_backward, kinds, wanted)
    return library.differentiable(kernel, plain)(gradient, *values)


_mlp.defvjp(_with_saved, _gradients, symbolic_zeros=True)


def _forward(kinds: _Activations, x: jax.Array, parameters: Arrays, *, saves: bool) -> Arrays:
    parts = _parts(len(x), sum(weight.size for weight in parameters[::2]))
    *hidden, outputs = map(len, parameters[1::2])
    rows = len(x) if saves else min(len(x), parts * _BLOCK)
    shapes = [*((rows, width) for width in hidden), (len(x), outputs)]
    options = _options(kinds, parameters, parts, (False, False))
    return tuple(library.call("forward", options, shapes, (x, *parameters)))


def _backward(
    kinds: _Activations,
    wanted: tuple[bool, bool],
    gradient: jax.Array,
    x: jax.Array,
    parameters: Arrays,
    outputs: Arrays,
) -> tuple[Any, Any]:
    (of_input, of_weights), size = wanted, sum(part.size for part in parameters)
    parts = min(_parts(len(x), size), 2 + _MAX_SPARE // size)
    workspace = 2 * parts, min(len(x), _BLOCK) * max(map(len, parameters[1::2]))
    shapes = [workspace, (parts - 1, size * of_weights), x.shape if of_input else (0,)]
    shapes += [part.shape for part in parameters if of_weights]
    layers = (part for pair in zip(parameters[::2], outputs, strict=True) for part in pair)
    options = _options(kinds, parameters, parts, wanted)
    _, _, by_input, *by_weights = library.call("backward", options, shapes, (gradient, x, *layers))
    return by_input if of_input else None, tuple(by_weights) or None


def _parts(rows: int, weights: int) -> int:
    """How many threads could share a batch. The sums depend on it, so it knows no machine."""
    return max(1, min(rows // _BLOCK, rows * weights // _WORTH_A_THREAD, _MAX_PARTS))


def _options(kinds: _Activations, parameters: Arrays, parts: int, wanted: Any) -> list[int]:
    return [len(parameters) // 2, parts, _BLOCK, *map(_CODES.__getitem__, kinds), *wanted]


def _plain(kinds: _Activations, x: jax.Array, parameters: Arrays) -> Arrays:
    """Each layer's outputs. A gradient of a gradient goes through this."""
    functions: dict[Any, Any] = {None: lambda y: y, "relu": jax.nn.relu, "tanh": jnp.tanh}
    outputs = []
    for index in range(0, len(parameters), 2):
        kind = kinds.hidden if index + 2 < len(parameters) else kinds.last
        outputs.append(x := functions[kind](x @ parameters[index] + parameters[index + 1][None]))
    return tuple(outputs)

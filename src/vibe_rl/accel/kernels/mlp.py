"""A whole multilayer perceptron, or one convolution, as one kernel forward and one backward."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from vibe_rl.accel.conv import native
from vibe_rl.accel.kernels import library

Arrays = Sequence[jax.Array]

_CODES = {None: 0, "relu": 1, "tanh": 2}
_BLOCK = 128  # The rows that pass through all layers together.
_MAX_PARTS = 16
# With fewer multiplications in a part, moving its data between cores takes what a thread saves.
_WORTH_A_THREAD = 2**21
# Without AVX-512 the same work takes longer, so a second thread pays from this much in all.
_WORTH_HALVING, _ROWS_TO_HALVE = 3 * 2**17, 96
_MAX_SPARE = 2**21  # The floats that the parts' own sums of gradients may take.


class _Kinds(NamedTuple):
    hidden: str
    last: str | None
    stride: int = 0  # Of a network that is one convolution.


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
    kinds = _Kinds(activation, activation if activate_output else None)
    return _mlp(kinds, x, tuple(parameters))


def fused_conv(x: jax.Array, weight: jax.Array, bias: jax.Array, stride: int, relu: bool) -> Any:
    """Images [B, H, W, C] under kernels [K, K, C, outputs], unpadded. None if no kernel applies."""
    if library.obstacle() or not library.fits(x, weight, bias) or (x.ndim, bias.ndim) != (4, 1):
        return None
    if weight.shape != (len(weight), len(weight), x.shape[3], bias.size):
        return None
    kinds = _Kinds("relu", "relu" if relu else None, stride)
    return (
        _mlp(kinds, x, (weight, bias)) if 0 < stride <= len(weight) <= min(x.shape[1:3]) else None
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mlp(kinds: _Kinds, x: jax.Array, parameters: Arrays) -> jax.Array:
    return _forward(kinds, x, parameters, saves=False)[-1]


def _with_saved(kinds: _Kinds, x: Any, parameters: Any) -> tuple[jax.Array, Any]:
    values = x.value, tuple(part.value for part in parameters)
    kernel = functools.partial(_forward, kinds, saves=True)
    outputs = library.differentiable(kernel, functools.partial(_plain, kinds))(*values)
    # JAX keeps only arrays and structure between the passes, so None says "not wanted".
    wanted = [() if wish else None for wish in (x.perturbed, any(p.perturbed for p in parameters))]
    return outputs[-1], (*values, outputs, wanted)


def _gradients(kinds: _Kinds, saved: Any, gradient: Any) -> tuple[Any, Any]:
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


def _forward(kinds: _Kinds, x: jax.Array, parameters: Arrays, *, saves: bool) -> Arrays:
    options, batch, room = _plan(kinds, x, parameters, _MAX_PARTS)
    *hidden, outputs = map(len, parameters[1::2])
    rows = len(x) if saves else min(len(x), options.parts * _BLOCK)
    shapes = [*((rows, width) for width in hidden), (*batch, outputs)]
    return tuple(library.call("forward", options, shapes + room, (x, *parameters))[: len(shapes)])


def _backward(
    kinds: _Kinds,
    wanted: tuple[bool, bool],
    gradient: jax.Array,
    x: jax.Array,
    parameters: Arrays,
    outputs: Arrays,
) -> tuple[Any, Any]:
    (of_input, of_weights), size = wanted, sum(part.size for part in parameters)
    options, batch, room = _plan(kinds, x, parameters, min(2 + _MAX_SPARE // size, _MAX_PARTS))
    options = options._replace(wants_input=of_input, wants_weights=of_weights)
    block = min(math.prod(batch), _BLOCK) * max(map(len, parameters[1::2]))
    shapes: list[Any] = [(2 * options.parts, block), (options.parts - 1, size * of_weights)]
    shapes += [x.shape if of_input else (0,), *(part.shape for part in parameters if of_weights)]
    layers = (part for pair in zip(parameters[::2], outputs, strict=True) for part in pair)
    results = library.call("backward", options, shapes + room, (gradient, x, *layers))
    return results[2] if of_input else None, tuple(results[3 : len(shapes)]) or None


class _Options(NamedTuple):
    """The fields of `Network` in kernels.cc."""

    layers: int
    parts: int
    block: int
    hidden: int
    last: int
    wants_input: bool = False
    wants_weights: bool = False
    stride: int = 0
    kernel: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0


def _plan(
    kinds: _Kinds, x: jax.Array, parameters: Arrays, most_parts: int
) -> tuple[_Options, tuple[int, ...], list[Any]]:
    """The options, the leading axes of the output, and the shape of any room for patches."""
    stride, kernel = kinds.stride, len(parameters[0])
    batch = len(x), *((side - kernel) // stride + 1 for side in x.shape[1:-1])
    rows, weights = math.prod(batch), sum(weight.size for weight in parameters[::2])
    parts = min(_parts(rows, weights), len(x), most_parts)
    options = _Options(
        len(parameters) // 2, parts, _BLOCK, _CODES[kinds.hidden], _CODES[kinds.last]
    )
    if not stride:
        return options, batch, []
    room = parts, min(rows, _BLOCK) * math.prod(parameters[0].shape[:3])
    return _Options(*options[:7], stride, kernel, *x.shape[1:]), batch, [room]


def _parts(rows: int, weights: int) -> int:
    """The sums depend on the parts, so their number knows nothing of the machine's cores."""
    work = rows * weights
    halves = library.chosen() != "AVX-512" and rows >= _ROWS_TO_HALVE and work >= _WORTH_HALVING
    return max(min(rows // _BLOCK, work // _WORTH_A_THREAD), 2 if halves else 1)


def _plain(kinds: _Kinds, x: jax.Array, parameters: Arrays) -> Arrays:
    """Each layer's outputs. A gradient of a gradient goes through this."""
    functions: dict[Any, Any] = {None: lambda y: y, "relu": jax.nn.relu, "tanh": jnp.tanh}
    outputs = []
    for index in range(0, len(parameters), 2):
        kind = kinds.hidden if index + 2 < len(parameters) else kinds.last
        weight, bias = parameters[index : index + 2]
        x = native(x, weight, kinds.stride) if kinds.stride else x @ weight
        outputs.append(x := functions[kind](x + jnp.broadcast_to(bias, x.shape)))
    return tuple(outputs)

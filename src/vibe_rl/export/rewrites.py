"""JAX primitives that have no ONNX operator, written with those that do."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def gather_places(
    indices: Any, *, shape: Sequence[int], out: Sequence[int], numbers: Any, sizes: Sequence[int]
) -> tuple[Any, Any]:
    """Where in a flattened array of `shape` a gather reads, and whether that was in bounds.

    The first result has the shape `out`, and the second broadcasts to it.
    """
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)
    index_axes = [axis for axis in range(len(out)) if axis not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    paired = [index_axes[axis] for axis in numbers.start_indices_batching_dims]
    steps = zip(
        (*numbers.offset_dims, *paired), (*kept, *numbers.operand_batching_dims), strict=True
    )
    positions = np.indices(out, np.int32, sparse=True)
    offsets = sum((positions[to] * strides[of] for to, of in steps), np.zeros(out, np.int32))

    indexed, indices = list(numbers.start_index_map), indices.astype(np.int32)
    along_last = (*(1 for _ in index_axes), len(indexed))
    last = np.subtract(shape, sizes).astype(np.int32)[indexed].reshape(along_last)
    starts = indices.clip(0, last)
    first = (starts * strides[indexed].reshape(along_last)).sum(axis=-1)
    spread = [size if axis in index_axes else 1 for axis, size in enumerate(out)]
    return first.reshape(spread) + offsets, (starts == indices).all(axis=-1).reshape(spread)


def _dynamic_slice(x: jax.Array, *starts: jax.Array, slice_sizes: Sequence[int]) -> jax.Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _pool(combine: Callable[..., Any], filler: float, x: jax.Array, **params: Any) -> jax.Array:
    """Combine one strided slice for each position in the window."""
    window, gaps = np.array(params["window_dimensions"]), np.array(params["window_dilation"])
    if not jnp.issubdtype(x.dtype, jnp.floating) and filler:
        filler = jnp.iinfo(x.dtype).max if filler > 0 else jnp.iinfo(x.dtype).min
    pairs = zip(params["padding"], params["base_dilation"], strict=True)
    x = lax.pad(x, np.array(filler, x.dtype), [(*edges, gap - 1) for edges, gap in pairs])
    room = x.shape - (window - 1) * gaps
    starts = (gaps * place for place in np.ndindex(*window))
    slices = (
        lax.slice(x, at.tolist(), (at + room).tolist(), params["window_strides"]) for at in starts
    )
    return functools.reduce(combine, slices)


def _integer_power(x: jax.Array, *, y: int) -> jax.Array:
    if y < 0:
        return 1 / _integer_power(x, y=-y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    half = _integer_power(x * x, y=y // 2)
    return half * x if y % 2 else half


def _tile(x: jax.Array, *, reps: Sequence[int]) -> jax.Array:
    for axis, count in enumerate(reps):
        x = lax.concatenate([x] * count, axis)
    return x


REWRITES: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: 2.0**x,
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "integer_pow": _integer_power,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "ne": lambda x, y: ~lax.eq(x, y),
    "reduce_window_max": functools.partial(_pool, lax.max, -math.inf),
    "reduce_window_min": functools.partial(_pool, lax.min, math.inf),
    "reduce_window_sum": functools.partial(_pool, lax.add, 0),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
    "tile": _tile,
}

"""JAX primitives as ONNX operators.

A rule takes the graph, the shape and dtype of the primitive's first result, its arguments and its
parameters. Axes move up by one to pass the batch axis. The caller casts what a rule returns.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.export.graph import Graph, Tensor, Value, whole_numbers


class UnsupportedError(Exception):
    """The policy computes something that has no rule. The message names it."""


def _wide(graph: Graph, x: Value) -> Value:
    """Runtimes do arithmetic on few dtypes beyond int32, int64, float32 and float64."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return graph.cast(x, np.float64 if x.dtype == np.float64 else np.float32)
    return graph.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def _aligned(graph: Graph, out: Any, args: Sequence[Value]) -> list[Value]:
    """A computed scalar needs axes of its own, or its batch axis would meet the others' last."""
    ones = (1,) * len(out.shape)
    return [graph.reshape(x, x.shape or ones) if isinstance(x, Tensor) else x for x in args]


def _arithmetic(
    op: str, dtype: Any, fields: dict[str, Any], graph: Graph, out: Any, *args: Value, **_: Any
) -> Value:
    args = tuple(_wide(graph, x) for x in _aligned(graph, out, args))
    return graph.node(op, [graph.cast(x, args[0].dtype) for x in args], out.shape, dtype, **fields)


def _plain(op: str, dtype: Any = None, **fields: Any) -> Callable[..., Value]:
    return functools.partial(_arithmetic, op, dtype, fields)


def _logical(op: str, graph: Graph, out: Any, *args: Value) -> Value:
    return graph.node(
        op if out.dtype == bool else f"Bitwise{op}", _aligned(graph, out, args), out.shape
    )


def _maximum(graph: Graph, out: Any, x: Value, y: Value) -> Value:
    if out.dtype == np.float32 and not isinstance(y, Tensor) and y.size == 1 and not y.any():
        return graph.node("Relu", [x], out.shape)  # Runtimes fuse it with the layer before.
    return _plain("Max")(graph, out, x, y)


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Value:
    if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise UnsupportedError("round, with halves away from zero")
    return _plain("Round")(graph, out, x)


def select(graph: Graph, out: Any, which: Value, *cases: Value) -> Value:
    which, result, *others = _aligned(graph, out, [which, *cases])
    for number, case in enumerate(others, start=1):
        chosen = which
        if which.dtype != bool and isinstance(which, Tensor):
            chosen = _plain("Equal", bool)(graph, which, which, np.array(number))
        elif which.dtype != bool:
            chosen = np.asarray(which == number)
        case, result = _wide(graph, case), _wide(graph, result)
        if not any(isinstance(x, Tensor) for x in (chosen, case, result)):
            result = np.where(chosen, case, result)  # type: ignore[arg-type]
        else:
            result = graph.node("Where", [chosen, case, result], out.shape, case.dtype)
    return result


def _reduce(op: str, graph: Graph, out: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    if not axes:
        return x
    moved = whole_numbers(axis + 1 for axis in axes)
    return graph.node(op, [_wide(graph, x), moved], out.shape, keepdims=0)


def _reduce_flags(op: str, graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    if x.dtype != bool:
        raise UnsupportedError("a bitwise reduction")
    return _reduce(op, graph, out, x, **params)


def _place(op: str, graph: Graph, out: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    """In both languages, the first wins a tie."""
    x = _wide(graph, x)
    return graph.node(op, [x], out.shape, np.int64, axis=axes[0] + 1, keepdims=0)


def _cumsum(graph: Graph, out: Any, x: Value, *, axis: int, reverse: bool) -> Value:
    args = [_wide(graph, x), np.array(axis + 1, np.int64)]
    return graph.node("CumSum", args, out.shape, reverse=int(reverse))


def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> Value:
    return graph.reshape(x if dimensions is None else graph.transpose(x, dimensions), out.shape)


def _broadcast(graph: Graph, out: Any, x: Value, *, broadcast_dimensions: Any, **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.transpose(x, np.argsort(broadcast_dimensions).tolist())
    x = graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(out.shape))])
    return graph.expand(x, out.shape)


def concatenate(graph: Graph, args: Sequence[Value], axis: int) -> Value:
    args = [x for x in args if x.shape[axis]]
    if len(args) == 1:
        return args[0]
    shape = list(args[0].shape)
    shape[axis] = sum(x.shape[axis] for x in args)
    return graph.node("Concat", [graph.batched(x) for x in args], shape, axis=axis + 1)


def stack(graph: Graph, args: Sequence[Value], axis: int) -> Value:
    shape = [*args[0].shape[:axis], 1, *args[0].shape[axis:]]
    return concatenate(graph, [graph.reshape(x, shape) for x in args], axis)


def _cut(graph: Graph, x: Value, cuts: dict[int, range]) -> Value:
    """Keep a range of the positions along some axes."""
    cuts = {axis: kept for axis, kept in cuts.items() if kept != range(x.shape[axis])}
    if not cuts:
        return x
    shape = [len(cuts.get(axis, range(size))) for axis, size in enumerate(x.shape)]
    # To ONNX, a stop of -1 is the last position, and not the one before the first.
    rows = [
        (kept.start, kept.stop if kept.stop >= 0 else -x.shape[axis] - 1, axis + 1, kept.step)
        for axis, kept in cuts.items()
    ]
    return graph.node("Slice", [x, *map(whole_numbers, zip(*rows, strict=True))], shape)


def _slice(
    graph: Graph, out: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    ranges = map(range, start_indices, limit_indices, strides or itertools.repeat(1))
    return _cut(graph, x, dict(enumerate(ranges)))


def _reverse(graph: Graph, out: Any, x: Value, *, dimensions: Sequence[int]) -> Value:
    return _cut(graph, x, {axis: range(x.shape[axis])[::-1] for axis in dimensions})


def _split(graph: Graph, out: Any, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [_cut(graph, x, {axis: range(*pair)}) for pair in edges]


def unstack(graph: Graph, x: Value, axis: int) -> list[Value]:
    if not isinstance(x, Tensor):
        return [np.asarray(piece) for piece in np.moveaxis(x, axis, 0)]
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    pieces = _split(graph, None, x, sizes=[1] * x.shape[axis], axis=axis)
    return [graph.reshape(piece, shape) for piece in pieces]


def _pad(graph: Graph, out: Any, x: Value, filler: Value, *, padding_config: Any) -> Value:
    if not np.any(padding_config):
        return x
    before, after, between = zip(*padding_config, strict=True)
    if any(between) or min(before + after) < 0 or isinstance(filler, Tensor):
        raise UnsupportedError("pad, other than with a constant at the edges")
    widths = whole_numbers([0, *before, 0, *after])
    return graph.node("Pad", [_wide(graph, x), widths, _wide(graph, filler)], out.shape)


def take(graph: Graph, x: Value, places: Value) -> Value:
    """`x.ravel()[places]`."""
    flat, places = graph.reshape(x, [math.prod(x.shape)]), graph.cast(places, np.int64)
    if isinstance(x, Tensor) and isinstance(places, Tensor):
        row = graph.reshape(places, [math.prod(places.shape)])
        taken = graph.node("GatherElements", [flat, row], row.shape, axis=1)
        return graph.reshape(taken, places.shape)
    return graph.node("Gather", [flat, places], places.shape, axis=int(isinstance(x, Tensor)))


def _dot(graph: Graph, out: Any, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (x_summed, y_summed), (x_shared, y_shared) = dimension_numbers

    def matrices(z: Value, shared: Any, summed: Any, *, left: bool) -> Value:
        free = [axis for axis in range(len(z.shape)) if axis not in (*shared, *summed)]
        groups = [free, summed] if left else [summed, free]
        groups = [shared, *groups] if shared else groups
        z = graph.transpose(_wide(graph, graph.cast(z, out.dtype)), [*itertools.chain(*groups)])
        return graph.reshape(z, [math.prod(shapes[left][a] for a in group) for group in groups])

    shapes = {True: x.shape, False: y.shape}
    x, y = matrices(x, x_shared, x_summed, left=True), matrices(y, y_shared, y_summed, left=False)
    return graph.reshape(graph.node("MatMul", [x, y], (*x.shape[:-1], y.shape[-1])), out.shape)


def _convolve(graph: Graph, out: Any, x: Value, kernel: Value, **params: Any) -> Value:
    before, after = zip(*params["padding"], strict=True)
    odd = params["batch_group_count"] > 1 or set(params["lhs_dilation"]) != {1}
    if odd or isinstance(kernel, Tensor) or min(before + after) < 0:
        raise UnsupportedError("a convolution that is transposed, crops, or computes its kernel")
    # Each lists the axes in ONNX's own order: batch, channels, and then space.
    x_order, kernel_order, out_order = params["dimension_numbers"]
    x, shape = graph.transpose(_wide(graph, x), x_order), [out.shape[axis] for axis in out_order]
    # The primitive's own batch axis joins the graph's.
    y = graph.node(
        "Conv",
        [graph.reshape(x, x.shape[1:]), graph.transpose(_wide(graph, kernel), kernel_order)],
        shape[1:],
        strides=params["window_strides"],
        pads=before + after,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(graph.reshape(y, shape), np.argsort(out_order).tolist())


def _same(graph: Graph, out: Any, *args: Value, **_: Any) -> list[Value]:
    return list(args)


# These rules also take constants alone, which saves compiling the primitive to work them out.
REARRANGING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("convert_element_type", "copy", "device_put", "name", "stage"), _same),
    **dict.fromkeys(("optimization_barrier", "sharding_constraint", "stop_gradient"), _same),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, out, x, **_: graph.reshape(x, out.shape),
    "transpose": lambda graph, out, x, permutation: graph.transpose(x, permutation),
}
_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh"),
    *("Div", "Erf", "Exp", "Floor", "Log", "Min", "Mul", "Neg", "Pow", "Sign", "Sin", "Sinh"),
    *("Sqrt", "Sub", "Tan", "Tanh"),
)
RULES: dict[str, Callable[..., Any]] = {
    **REARRANGING,
    **{op.lower(): _plain(op) for op in _SAME_NAME},
    **{op.lower(): functools.partial(_logical, op) for op in ("And", "Not", "Or", "Xor")},
    **{
        f"reduce_{op.lower()}": functools.partial(_reduce, f"Reduce{op}")
        for op in ("Max", "Min", "Prod", "Sum")
    },
    "add_any": _plain("Add"),
    "argmax": functools.partial(_place, "ArgMax"),
    "argmin": functools.partial(_place, "ArgMin"),
    "concatenate": lambda graph, out, *args, dimension: concatenate(graph, args, dimension),
    "conv_general_dilated": _convolve,
    "cumsum": _cumsum,
    "dot_general": _dot,
    "eq": _plain("Equal", bool),
    "ge": _plain("GreaterOrEqual", bool),
    "gt": _plain("Greater", bool),
    "le": _plain("LessOrEqual", bool),
    "logistic": _plain("Sigmoid"),
    "lt": _plain("Less", bool),
    "max": _maximum,
    "pad": _pad,
    "reduce_and": functools.partial(_reduce_flags, "ReduceMin"),
    "reduce_or": functools.partial(_reduce_flags, "ReduceMax"),
    "rem": _plain("Mod", fmod=1),
    "rev": _reverse,
    "round": _round,
    "select_n": select,
    "slice": _slice,
    "split": _split,
    "stack": lambda graph, out, *args, axis: stack(graph, args, axis),
    "unstack": lambda graph, out, x, axis: unstack(graph, x, axis),
}

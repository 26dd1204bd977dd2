"""Adds a JAX function of one row to an ONNX graph of many.

The function is traced, and not described a second time, so the graph cannot drift from the code
that trained. It is traced for one row because `len(x)` fails on a symbolic batch size.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from vibe_rl.accel.jaxprs import CALLS, needed
from vibe_rl.export.graph import Graph, Tensor, Value
from vibe_rl.export.operators import (
    REARRANGING,
    RULES,
    UnsupportedError,
    select,
    stack,
    take,
    unstack,
)
from vibe_rl.export.rewrites import REWRITES, gather_places
from vibe_rl.types import PyTree


def translate(graph: Graph, function: Callable[..., Any], *args: PyTree) -> PyTree:
    """`function(*args)`, for pytrees of tensors and arrays."""
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), args)
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*like)
    found = _follow(graph, jaxpr, jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(results), found)


def _follow(graph: Graph, closed: Any, args: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    given = [*map(_on_host, getattr(closed, "consts", ())), *args]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> Value:
        value = _on_host(atom.val) if isinstance(atom, Literal) else values[atom]
        if 0 in atom.aval.shape:  # It holds nothing, and ONNX gives a size of 0 other meanings.
            return np.zeros(atom.aval.shape, atom.aval.dtype)
        return graph.cast(value, atom.aval.dtype)

    for equation in needed(jaxpr):
        found = _apply(graph, equation, [read(atom) for atom in equation.invars])
        found = found if isinstance(found, list) else [found]
        values.update(zip(equation.outvars, found, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(graph: Graph, equation: Any, args: list[Value]) -> Any:
    name, params, out = equation.primitive.name, equation.params, equation.outvars[0].aval
    if name in CALLS:
        return _follow(graph, params[CALLS[name]], args)
    if name not in REARRANGING and not any(isinstance(x, Tensor) for x in args):
        found = equation.primitive.bind(*args, **params)
        return list(map(_on_host, found if equation.primitive.multiple_results else [found]))
    if name in REWRITES:
        return translate(graph, functools.partial(REWRITES[name], **params), *args)
    if name in _COMPOUND:
        return _COMPOUND[name](graph, equation, *args, **params)
    if name in RULES:
        return RULES[name](graph, out, *args, **params)
    raise UnsupportedError(f"the JAX primitive {name}")


def _on_host(x: Any) -> Any:
    """NumPy cannot hold a typed random key, from which a network may draw constants."""
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return x if is_key else np.asarray(x)


def _gather(graph: Graph, equation: Any, x: Value, indices: Value, **params: Any) -> Value:
    out = equation.outvars[0].aval
    locate = functools.partial(
        gather_places,
        shape=x.shape,
        out=out.shape,
        numbers=params["dimension_numbers"],
        sizes=params["slice_sizes"],
    )
    if isinstance(indices, Tensor):
        places, inside = translate(graph, locate, indices)
    else:
        places, inside = map(np.asarray, locate(indices))
    taken = take(graph, x, places)
    if params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return taken
    return select(graph, out, inside, np.array(params["fill_value"], out.dtype), taken)


def _cond(graph: Graph, equation: Any, which: Value, *args: Value, **params: Any) -> list[Value]:
    """Rows may go different ways, so every branch runs."""
    branches = [_follow(graph, branch, args) for branch in params["branches"]]
    rows = zip(equation.outvars, *branches, strict=True)
    return [select(graph, result.aval, which, *cases) for result, *cases in rows]


def _scan(graph: Graph, equation: Any, *args: Value, **params: Any) -> list[Value]:
    """Unrolled. Shapes tell the kinds of argument apart, as the params vary with JAX versions."""
    body, length = params["jaxpr"], params["length"]
    scanned = sum(x.shape != inner.shape for x, inner in zip(args, body.in_avals, strict=True))
    results = zip(equation.outvars, body.out_avals, strict=True)
    carried = sum(x.aval.shape == inner.shape for x, inner in results)
    whole = len(args) - scanned
    fixed, carry = args[: whole - carried], args[whole - carried : whole]
    columns, steps = [unstack(graph, x, 0) for x in args[whole:]], {}
    for step in range(length)[:: -1 if params["reverse"] else 1]:
        found = _follow(graph, body, [*fixed, *carry, *(column[step] for column in columns)])
        carry, steps[step] = tuple(found[:carried]), found[carried:]
    gathered = zip(*(steps[step] for step in range(length)), strict=True)
    return [*carry, *(stack(graph, column, 0) for column in gathered)]


_COMPOUND: dict[str, Callable[..., Any]] = {"cond": _cond, "gather": _gather, "scan": _scan}

"""Runs a tiny JAX function in NumPy, where calling compiled code would cost more than the work.

The function is traced, and not written a second time, so the two cannot drift apart.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from vibe_rl.accel.jaxprs import CALLS, needed
from vibe_rl.accel.switch import is_plain, plain_jax
from vibe_rl.types import PyTree

# Beyond any of these, compiled code is faster.
_MAX_STEPS = 40
_MAX_ELEMENTS = 2**13
_MAX_MULTIPLICATIONS = 2**18  # Also where NumPy's matrix library starts threads.

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "abs": np.abs, "square": np.square},
    **{"exp": np.exp, "log": np.log, "tanh": np.tanh, "sqrt": np.sqrt},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}
_REDUCTIONS: dict[str, np.ufunc] = {
    **{"reduce_sum": np.add, "reduce_max": np.maximum, "reduce_min": np.minimum},
    **{"reduce_or": np.bitwise_or, "reduce_and": np.bitwise_and},
}


class _Step(NamedTuple):
    operation: Callable[..., Any]
    inputs: list[int]
    output: int


class _UnsuitableError(Exception):
    pass


class NumpyFunction:
    """`function(fixed, *args)`. What depends on `fixed` alone is worked out once, by `bind`."""

    def __init__(self, function: Callable[..., PyTree], fixed: PyTree, *args: PyTree) -> None:
        with plain_jax():
            jaxpr, results = jax.make_jaxpr(function, return_shape=True)(fixed, *args)
        self._fixed = len(jax.tree.leaves(fixed))
        self._arguments = slice(self._fixed, len(jaxpr.in_avals))
        self._values: list[Any] = [None] * len(jaxpr.in_avals)
        self._varying = set(range(len(jaxpr.in_avals))[self._arguments])
        self._once: list[_Step] = []
        self._each_call: list[_Step] = []
        self._results = self._follow(jaxpr, range(len(jaxpr.in_avals)))
        self._tree: Any = jax.tree.structure(results)

    def bind(self, fixed: PyTree) -> Callable[..., PyTree]:
        """A function of the other arguments, which are NumPy arrays in the traced dtypes."""
        values = [*map(np.array, jax.tree.leaves(fixed)), *self._values[self._fixed :]]
        _run(self._once, values)
        flatten = jax.tree_util.default_registry.flatten

        def call(*args: PyTree) -> PyTree:
            values[self._arguments] = flatten(args)[0]
            _run(self._each_call, values)
            return self._tree.unflatten([values[slot] for slot in self._results])

        return call

    def _follow(self, closed: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        if jaxpr.effects:
            raise _UnsuitableError
        constants = map(self._constant, getattr(closed, "consts", ()), jaxpr.constvars)
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def slot(atom: Any) -> int:
            return self._constant(atom.val, atom) if isinstance(atom, Literal) else slots[atom]

        for equation in needed(jaxpr):
            inputs, name = list(map(slot, equation.invars)), equation.primitive.name
            if name in CALLS:
                outputs = self._follow(equation.params[CALLS[name]], inputs)
            else:
                if name in _ELEMENTWISE:
                    inputs = [self._spread(x, equation.outvars[0].aval) for x in inputs]
                operations = _operations(name, equation)
                outputs = [
                    self._step(operation, inputs, result.aval)
                    for operation, result in zip(operations, equation.outvars, strict=True)
                ]
            slots.update(zip(equation.outvars, outputs, strict=True))
        return list(map(slot, jaxpr.outvars))

    def _constant(self, value: Any, atom: Any) -> int:
        if not isinstance(atom.aval.dtype, np.dtype):  # A random key.
            raise _UnsuitableError
        self._values.append(np.asarray(value, atom.aval.dtype))
        return len(self._values) - 1

    def _spread(self, slot: int, like: Any) -> int:
        """Operands of one shape take half the time of ones that NumPy has to broadcast."""
        if slot in self._varying:
            return slot
        return self._step(lambda x: np.full(like.shape, x), [slot], like)

    def _step(self, operation: Callable[..., Any], inputs: list[int], result: Any) -> int:
        output = len(self._values)
        self._values.append(None)
        if self._varying.isdisjoint(inputs):
            self._once.append(_Step(operation, inputs, output))
            return output
        if len(self._each_call) == _MAX_STEPS or result.size > _MAX_ELEMENTS:
            raise _UnsuitableError
        self._varying.add(output)
        self._each_call.append(_Step(operation, inputs, output))
        return output


def in_numpy(function: Callable[..., PyTree], fixed: PyTree, *args: PyTree) -> NumpyFunction | None:
    """None for a function that is too large to gain, or that uses more than plain layers do."""
    if is_plain():
        return None
    try:
        return NumpyFunction(function, fixed, *args)
    except _UnsuitableError:
        return None


@np.errstate(all="ignore")  # Compiled code gives its NaN in silence, and the caller looks for it.
def _run(steps: list[_Step], values: list[Any]) -> None:
    read = values.__getitem__
    for operation, inputs, output in steps:
        values[output] = operation(*map(read, inputs))


def _operations(name: str, equation: Any) -> list[Callable[..., Any]]:
    """One for each of the equation's results."""
    params, inputs = equation.params, [atom.aval for atom in equation.invars]
    if name != "split":
        return [_operation(name, params, inputs, equation.outvars[0].aval)]
    before, ends = (slice(None),) * params["axis"], np.cumsum(params["sizes"]).tolist()
    return [operator.itemgetter((*before, part)) for part in map(slice, [0, *ends], ends)]


def _operation(name: str, params: Any, inputs: list[Any], out: Any) -> Callable[..., Any]:
    shape, dtype = out.shape, out.dtype
    if dtype not in (np.float32, np.int32, np.bool_):
        raise _UnsuitableError
    if name in _ELEMENTWISE and params.get("out_dtype") is None:
        return _ELEMENTWISE[name]
    if name in _REDUCTIONS:
        return lambda x: _REDUCTIONS[name].reduce(x, params["axes"], dtype)
    match name:
        case "div" if dtype == np.float32:
            return np.divide
        case "dot_general" if _is_tiny_product(params, inputs):
            return np.dot
        case "argmax":
            return lambda x: x.argmax(*params["axes"]).astype(dtype)
        case "select_n" if inputs[0].dtype == np.bool_ and len(inputs) == 3:
            return lambda which, no, yes: np.where(which, yes, no)
        case "convert_element_type":
            return lambda x: x.astype(dtype, copy=False)
        case "concatenate":
            return lambda *parts: np.concatenate(parts, params["dimension"])
        case "reshape" | "squeeze" if name == "squeeze" or params["dimensions"] is None:
            return lambda x: x.reshape(shape)
        case "transpose":
            return lambda x: x.transpose(params["permutation"])
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            parts = map(slice, params["start_indices"], params["limit_indices"], strides)
            return operator.itemgetter(tuple(parts))
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], inputs[0].shape, strict=True))
            padded = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
            if padded == shape:
                return lambda x: x.reshape(shape)
            return lambda x: np.full(shape, x.reshape(padded), dtype)
        case "iota":
            return lambda: np.indices(shape, dtype)[params["dimension"]]
    raise _UnsuitableError


def _is_tiny_product(params: Any, inputs: list[Any]) -> bool:
    left, right = inputs
    plain = params["dimension_numbers"] == (((1,), (0,)), ((), ()))
    plain &= all(x.ndim == 2 and x.dtype == np.float32 for x in inputs)
    return plain and left.shape[0] * math.prod(right.shape) <= _MAX_MULTIPLICATIONS

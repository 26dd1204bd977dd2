"""An ONNX graph under construction, in which every computed value has a free batch axis."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vibe_rl.errors import UsageError

BATCH = "batch"
_MAX_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GiB, and the nodes need some of it.


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that depends on the inputs. In the graph, its shape is [batch, *shape]."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


# An array is the same for every row, and has no batch axis.
Value = Tensor | np.ndarray


def whole_numbers(values: Iterable[int]) -> np.ndarray:
    return np.array(list(values), np.int64)


class Graph:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = list(inputs)
        self._taken = {x.name for x in inputs}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], tuple[str, np.ndarray]] = {}
        self._before_reshape: dict[str, Tensor] = {}

    def node(
        self, op: str, args: Sequence[Value], shape: Sequence[int], dtype: Any = None, **fields: Any
    ) -> Tensor:
        """The result has the dtype of the first argument, unless another is given."""
        names = [x.name if isinstance(x, Tensor) else self._constant(x) for x in args]
        result = Tensor(self._name(op), tuple(shape), np.dtype(dtype or args[0].dtype))
        self._nodes.append(helper.make_node(op, names, [result.name], **fields))
        return result

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        if not isinstance(x, Tensor):
            return x.astype(dtype)
        return self.node("Cast", [x], x.shape, dtype, to=_element_type(dtype))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if not isinstance(x, Tensor):
            return x.reshape(shape)
        x = self._before_reshape.get(x.name, x)  # Several in a row become one, or none.
        if x.shape == tuple(shape):
            return x
        result = self.node("Reshape", [x, whole_numbers([-1, *shape])], shape)
        self._before_reshape[result.name] = x
        return result

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if not isinstance(x, Tensor):
            return x.transpose(order)
        return self.node("Transpose", [x], shape, perm=[0, *(axis + 1 for axis in order)])

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        """Repeat the axes of length 1."""
        if not isinstance(x, Tensor):
            return np.broadcast_to(x, shape)
        if x.shape == tuple(shape):
            return x
        return self.node("Expand", [x, whole_numbers([1, *shape])], shape)

    def batched(self, x: Value) -> Tensor:
        """`x` with a batch axis, for an operator that does not broadcast."""
        if isinstance(x, Tensor):
            return x
        count = self.node("Shape", self._inputs[:1], (), np.int64, end=1)
        shape = self.node("Concat", [count, whole_numbers(x.shape)], (), axis=0)
        return self.node("Expand", [x, shape], x.shape)

    def finish(self, outputs: dict[str, Value]) -> onnx.GraphProto:
        """The graph, with only what the outputs need."""
        ends = [(name, self.batched(x)) for name, x in outputs.items()]
        nodes = [helper.make_node("Identity", [x.name], [name]) for name, x in reversed(ends)]
        needed = {x.name for _, x in ends}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = {name: x for name, x in self._constants.values() if name in needed}
        if (size := sum(x.nbytes for x in constants.values())) > _MAX_BYTES:
            raise UsageError(
                f"The policy takes {size / 2**30:.1f} GiB, but an ONNX file holds less than 2. "
                "Train a smaller network or table."
            )
        return helper.make_graph(
            nodes[::-1],
            "policy",
            [_declared(x.name, x) for x in self._inputs],
            [_declared(name, x) for name, x in ends],
            [numpy_helper.from_array(x, name) for name, x in constants.items()],
        )

    def _constant(self, x: np.ndarray) -> str:
        key = x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = self._name("constant"), x
        return self._constants[key][0]

    def _name(self, kind: str) -> str:
        name = f"{kind}_{len(self._taken)}"
        while name in self._taken:  # An observation's key may be any text.
            name += "_"
        self._taken.add(name)
        return name


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, x: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(x.dtype), [BATCH, *x.shape])

"""One of our layers as PyTorch would hold it, and back."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Inputs(NamedTuple):
    """For each of our layer's inputs, which of theirs it is, and theirs over ours."""

    columns: Any = slice(None)
    scale: Any = 1.0


class Same(NamedTuple):
    """An array that has the same shape on both sides."""

    ours: str
    theirs: str

    def to_torch(self, arrays: Mapping[str, Any]) -> Arrays:
        return {self.theirs: arrays[self.ours]}

    def from_torch(self, tensors: Mapping[str, Any]) -> Arrays:
        return {self.ours: tensors[self.theirs]}


class Linear(NamedTuple):
    """A `Dense` or a `Conv`. Each of `theirs` is a pattern for the names of a weight and a bias."""

    ours: str
    theirs: tuple[str, ...]  # Several have their outputs side by side here.
    inputs: Inputs = Inputs()
    outputs: Any | Literal["flags"] = slice(None)  # As `Inputs.columns`, or two logits for a flag.

    def to_torch(self, arrays: Mapping[str, Any]) -> Arrays:
        weight, bias = (np.asarray(arrays[f"{self.ours}.{part}"]) for part in ("weight", "bias"))
        if isinstance(self.outputs, str):
            weight, bias = (x[..., 1::2] - x[..., ::2] for x in (weight, bias))
        else:
            weight, bias = (x[..., _inverse(self.outputs)] for x in (weight, bias))
        weight = (np.moveaxis(weight, (-1, -2), (0, 1)) / self.inputs.scale).astype(np.float32)
        found = {"weight": weight[:, _inverse(self.inputs.columns)], "bias": bias}
        return {
            pattern.format(part): share
            for part, whole in found.items()
            for pattern, share in zip(self.theirs, np.split(whole, len(self.theirs)), strict=True)
        }

    def from_torch(self, tensors: Mapping[str, Any]) -> Arrays:
        weight, bias = (
            np.concatenate([tensors[pattern.format(part)] for pattern in self.theirs])
            for part in ("weight", "bias")
        )
        weight = np.moveaxis(weight[:, self.inputs.columns] * self.inputs.scale, (0, 1), (-1, -2))
        if isinstance(self.outputs, str):
            weight, bias = (
                np.stack([0 * x, x], -1).reshape(*x.shape[:-1], -1) for x in (weight, bias)
            )
        else:
            weight, bias = (x[..., self.outputs] for x in (weight, bias))
        return {f"{self.ours}.weight": weight, f"{self.ours}.bias": bias}


Link = Same | Linear


def _inverse(order: Any) -> Any:
    return order if isinstance(order, slice) else np.argsort(order)

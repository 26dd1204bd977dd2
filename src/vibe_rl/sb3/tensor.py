"""NumPy arrays in the place of torch's tensors."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np


class Stationary:
    """A network here stays where JAX puts it, and only a gradient step runs it in training mode."""

    device = "cpu"  # Of the tensors that scripts get.

    def to(self, device: Any) -> Self:
        return self

    def cpu(self) -> Self:
        return self

    def eval(self) -> Self:
        return self

    def set_training_mode(self, mode: bool) -> None:
        pass


class Tensor(np.ndarray):
    """An array that also takes the calls with which scripts get their numbers out of torch."""

    requires_grad = True  # Scripts count the parameters that have it.

    def numpy(self) -> np.ndarray:
        return self.view(np.ndarray)

    def detach(self) -> Self:
        return self

    def cpu(self) -> Self:
        return self

    def to(self, device: Any) -> Self:
        return self

    def clone(self) -> Self:
        return self.copy()

    def float(self) -> Any:
        return self.astype(np.float32)

    def long(self) -> Any:
        return self.astype(np.int64)

    def exp(self) -> Any:
        return np.exp(self)

    def unsqueeze(self, dim: int) -> Any:
        return np.expand_dims(self, dim)

    def numel(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(super().__getitem__(index)).view(Tensor)  # One entry too has the calls.

    def argmax(self, axis: Any = None, *args: Any, dim: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        return as_tensor(self.numpy().argmax(axis if dim is None else dim, *args, **kwargs))


def as_tensor(value: Any) -> Any:
    """A copy of an array, or of each array in a dict or a tuple."""
    if isinstance(value, Mapping):
        return {key: as_tensor(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_tensor, value))
    return np.array(as_array(value)).view(Tensor)


def read_only(tensor: Tensor) -> Tensor:
    """For a copy of weights, in which a change would be lost."""
    tensor.setflags(write=False)
    return tensor


def as_array(value: Any) -> Any:
    """What a script passes, with any of torch's tensors or ours as plain arrays."""
    if isinstance(value, Mapping):
        return {key: as_array(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_array, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value

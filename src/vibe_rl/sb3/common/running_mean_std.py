"""The statistics that a `VecNormalize` shows."""

import copy
from typing import Any, Self

import numpy as np

__all__ = ["RunningMeanStd"]


class RunningMeanStd:
    """It starts as if `epsilon` samples had a mean of 0 and a variance of 1."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean, self.var, self.count = np.zeros(shape), np.ones(shape), epsilon

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def combine(self, other: "RunningMeanStd") -> None:
        self.update_from_moments(other.mean, other.var, other.count)

    def update(self, arr: np.ndarray) -> None:
        self.update_from_moments(np.mean(arr, axis=0), np.var(arr, axis=0), len(arr))

    def update_from_moments(self, batch_mean: Any, batch_var: Any, batch_count: float) -> None:
        self.count += batch_count
        share, shift = batch_count / self.count, batch_mean - self.mean
        self.var = (1 - share) * (self.var + share * shift**2) + share * batch_var
        self.mean = self.mean + share * shift

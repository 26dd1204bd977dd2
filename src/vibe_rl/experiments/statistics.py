"""Estimates from a handful of runs, after Agarwal et al. (2021), arXiv:2108.13264."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vibe_rl.plotting.bootstrap import central, resample_indices, resample_weights

RESAMPLES = 10_000


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value and its 95% percentile bootstrap interval. A single run gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def __format__(self, layout: str) -> str:
        ends = "" if self.low is None else f" [{self.low:{layout}}, {self.high:{layout}}]"
        return f"{self.value:{layout}}{ends}"


def mean(scores: Sequence[float]) -> Estimate:
    return _trimmed_mean(scores, 0)


def interquartile_mean(scores: Sequence[float]) -> Estimate:
    """The mean without the lowest and the highest quarter, each rounded down to whole runs."""
    return _trimmed_mean(scores, len(scores) // 4)


def probability_of_improvement(xs: Sequence[float], ys: Sequence[float]) -> Estimate:
    """P(X > Y) + P(X = Y) / 2 for a run X of `xs` and Y of `ys`: Mann-Whitney's U over nm."""
    wins = (np.sign(np.subtract.outer(np.sort(xs), np.sort(ys))) + 1) / 2
    if min(wins.shape) < 2:
        return Estimate(float(wins.mean()))
    rows, columns = (resample_weights(size, RESAMPLES, at) for at, size in enumerate(wins.shape))
    ends = central(((rows @ wins) * columns).sum(axis=1)).round(12)  # Shares add up to 1 + 1e-16.
    return Estimate(float(wins.mean()), *ends.tolist())


def _trimmed_mean(scores: Sequence[float], cut: int) -> Estimate:
    # Sorted, so that the order in which runs were named does not move the interval.
    values, kept = np.sort(np.asarray(scores, float)), slice(cut, len(scores) - cut)
    value = float(values[kept].mean())
    if len(values) < 2:
        return Estimate(value)
    resampled = np.sort(values[resample_indices(len(values), RESAMPLES)], axis=1)
    return Estimate(value, *central(resampled[:, kept].mean(axis=1)).tolist())

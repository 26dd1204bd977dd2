"""Moving averages, in time proportional to the length of the series."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number


def smooth_window(
    y: ArrayLike, radius: int = 10, *, weights: ArrayLike | None = None
) -> np.ndarray:
    """The mean of each value and the `radius` values on each side, or fewer near the ends."""
    whole_number("radius", radius, 0)
    values, mass = _series(y, weights)
    radius = min(radius, len(values))
    if radius == 0:
        return values
    return _window_sums(values * mass, radius) / _window_sums(mass, radius)


def smooth_ema(y: ArrayLike, span: int = 10, *, weights: ArrayLike | None = None) -> np.ndarray:
    """The exponential moving average with `alpha = 2 / (span + 1)`.

    Each result is a mean of the values so far, in which one that is `k` places back weighs
    `(1 - alpha)^k`. That is pandas' `ewm(span=span).mean()`, so the first value has no extra pull.
    """
    whole_number("span", span, 0)
    values, mass = _series(y, weights)
    if span <= 1:
        return values
    decay = 1 - 2 / (span + 1)
    return _decayed_sums(values * mass, decay) / _decayed_sums(mass, decay)


def _series(y: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    values = np.array(y, np.float64)
    if values.ndim != 1:
        raise UsageError(f"Smoothing needs a flat series of numbers, not shape {values.shape}.")
    mass = np.ones_like(values) if weights is None else np.asarray(weights, np.float64)
    if mass.shape != values.shape or not np.all(mass > 0):
        raise UsageError("weights must hold one positive number for each value.")
    return values, mass


def _window_sums(values: np.ndarray, radius: int) -> np.ndarray:
    # Differences of one running sum would let a single huge loss wipe out all later digits. So cut
    # the series into blocks as wide as a window: a window is one block's tail and the next's head.
    count, width = len(values), 2 * radius + 1
    blocks = np.zeros((count // width + 2, width))
    blocks.reshape(-1)[radius : radius + count] = values
    sums = np.cumsum(blocks[:-1, ::-1], axis=1)[:, ::-1]
    sums[:, 1:] += np.cumsum(blocks[1:, :-1], axis=1)
    return sums.reshape(-1)[:count]


def _decayed_sums(values: np.ndarray, decay: float) -> np.ndarray:
    sums = itertools.accumulate(map(float, values), lambda total, value: decay * total + value)
    return np.fromiter(sums, np.float64, len(values))

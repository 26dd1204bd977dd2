"""The percentile bootstrap over runs. Its draws are seeded, so the same runs give the same ends."""

import functools

import numpy as np

CONFIDENCE = 0.95


def resample_indices(size: int, resamples: int, stream: int = 0) -> np.ndarray:
    """[resamples, size] draws with replacement. Samples that are independent take two streams."""
    return np.random.default_rng([size, stream]).integers(size, size=(resamples, size))


@functools.lru_cache(maxsize=2)  # The two sides of a pair. One may take 80 MB.
def resample_weights(size: int, resamples: int, stream: int = 0) -> np.ndarray:
    """Each run's share of each resample, so that `weights @ values` are the resampled means."""
    cells = resample_indices(size, resamples, stream) + size * np.arange(resamples)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape) / size


def central(statistics: np.ndarray) -> np.ndarray:
    """The two ends of the confidence interval, from resampled statistics along the first axis."""
    return np.quantile(statistics, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)

"""Resizing a picture as OpenCV's INTER_AREA does, without OpenCV."""

import functools
from typing import Any

import numpy as np


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each pixel is the mean of the area that it covers. Any axis of channels comes last."""
    result: Any = image.astype(np.float32)
    for size in (height, width):  # Each pass brings the other axis to the front.
        rows = _shares(len(result), size) @ result.reshape(len(result), -1)
        result = rows.reshape(size, *result.shape[1:]).swapaxes(0, 1)
    return np.ascontiguousarray(result if image.dtype.kind == "f" else result.round(), image.dtype)


@functools.lru_cache(maxsize=16)
def _shares(old: int, new: int) -> Any:
    """Sparse, since a dense product would start BLAS's threads in every environment's process."""
    from scipy.sparse import csr_array

    edges, pixels = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return csr_array((overlaps.clip(0) * new / old).astype(np.float32))

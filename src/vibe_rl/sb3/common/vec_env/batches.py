"""Batches of observations that nest as their space does, with arrays as the leaves."""

from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError


def blank(space: Any, count: int) -> Any:
    """A batch to fill. Members of a space with no shape, such as Text, are kept as objects."""
    if space.shape is not None:
        return np.empty((count, *space.shape), space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: blank(inner, count) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(blank(inner, count) for inner in space.spaces)
    return np.empty(count, object)


def write(batch: Any, index: int, obs: Any, name: Any = "obs") -> None:
    if type(batch) is np.ndarray:
        try:
            batch[index] = obs
        except (TypeError, ValueError):
            raise UsageError(
                f"The environment gives {name} = {obs!r:.80}, but its space has shape "
                f"{batch.shape[1:]} and type {batch.dtype}. Make the two agree."
            ) from None
        return
    for key, inner in batch.items() if type(batch) is dict else enumerate(batch):
        try:
            value = obs[key]
        except (KeyError, IndexError, TypeError):
            raise UsageError(
                f"The observation lacks {key!r}, which its space has: {obs!r:.80}"
            ) from None
        write(inner, index, value, key)


def row(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: row(inner, index) for key, inner in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row(inner, index) for inner in batch)
    return batch[index]


def joined(batches: Any) -> Any:
    """Several batches as one."""
    first = batches[0]
    if isinstance(first, dict):
        return {key: joined([batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple):
        return tuple(joined(parts) for parts in zip(*batches, strict=True))
    return np.concatenate(batches)

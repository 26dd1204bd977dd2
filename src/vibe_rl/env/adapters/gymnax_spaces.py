"""Describes gymnax's spaces with Gymnasium's."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces

from vibe_rl.errors import UsageError


def convert_space(space: Any, example: Any = None) -> gymnasium.Space[Any]:
    """Gymnasium's equivalent of `space`.

    gymnax never compares what it declares with what it returns, so the shapes and dtypes of
    `example`, a value or its `ShapeDtypeStruct`s, come before the declared ones.
    """

    def part(key: Any) -> gymnasium.Space[Any]:
        return convert_space(space.spaces[key], None if example is None else example[key])

    if isinstance(space, gymnax_spaces.Dict):
        return spaces.Dict({key: part(key) for key in space.spaces})
    if isinstance(space, gymnax_spaces.Tuple):
        return spaces.Tuple([part(index) for index in range(len(space.spaces))])
    if isinstance(space, gymnax_spaces.Discrete):
        if example is None or (example.shape == () and np.issubdtype(example.dtype, np.integer)):
            return spaces.Discrete(int(space.n))
        return _box(0, int(space.n) - 1, example)
    if isinstance(space, gymnax_spaces.Box):
        return _box(space.low, space.high, space if example is None else example)
    raise UsageError(
        f"A gymnax space must be a Box, Discrete, Dict or Tuple, not a {type(space).__name__}."
    )


def _box(low: Any, high: Any, like: Any) -> spaces.Box:
    shape = tuple(np.atleast_1d(like.shape).astype(int).tolist())
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(like.dtype))
    return spaces.Box(
        _bound(low, np.min, shape, dtype), _bound(high, np.max, shape, dtype), shape, dtype.type
    )


def _bound(value: Any, widest: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    bound = np.asarray(value, np.float64)
    if dtype.kind in "iu":
        bound = bound.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if bound.size == np.prod(shape):
        return bound.reshape(shape).astype(dtype)
    try:
        return np.broadcast_to(bound, shape).astype(dtype)
    except ValueError:  # Nothing says which entry each bound belongs to.
        return np.full(shape, widest(bound), dtype)

"""How the arrays of an observation become network inputs."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from vibe_rl.spaces.masks import choices

MIN_IMAGE_SIDE = 8


def flat_size(space: Any) -> int:
    """The width of a space as a vector, in which whatever is chosen from options is one-hot."""
    if isinstance(space, Discrete | MultiDiscrete):
        return sum(choices(space))
    return math.prod(space.shape)


def flat_features(space: Any, values: jax.Array) -> jax.Array:
    """Members [B, *shape] as float32 [B, flat_size]."""
    flat = values.reshape(len(values), -1)
    if isinstance(space, Discrete):
        index = flat[:, 0].astype(jnp.int32) - int(space.start)
        return jax.nn.one_hot(index, int(space.n), dtype=jnp.float32)
    if isinstance(space, MultiDiscrete):
        counts, starts = choices(space), space.start.ravel().tolist()
        options = np.concatenate([np.arange(n) + at for n, at in zip(counts, starts, strict=True)])
        owners = np.repeat(np.arange(len(counts)), counts)
        return (flat.astype(jnp.int32)[:, owners] == options[None]).astype(jnp.float32)
    return scaled(flat, pixel_max(space))


def scaled(values: jax.Array, top: float) -> jax.Array:
    return values.astype(jnp.float32) if top == 1 else values.astype(jnp.float32) / top


def pixel_max(space: Any) -> float:
    """What the values of an image, or of bytes from 0 to 255, are divided by. Otherwise 1."""
    if image_axes(space) is not None:
        return float(space.high.max()) or 1.0
    return 255.0 if isinstance(space, Box) and _is_bytes(space) else 1.0


def image_axes(space: Any) -> tuple[int, int] | None:
    """The axes of an image's rows and columns, or None if `space` holds no images.

    Any other axes are channels, or a stack of frames in front of them.
    """
    if not isinstance(space, Box) or not 2 <= len(space.shape) <= 4:
        return None
    shape, rows = space.shape, max(len(space.shape) - 3, 0)
    if len(shape) == 2:
        pictorial = _is_bytes(space)
    else:
        in_range = np.all(space.low == 0) and any(np.all(space.high == top) for top in (1, 255))
        pictorial = space.dtype == np.uint8 or bool(in_range)
        first, middle, last = shape[-3:]
        rows += first != middle and (middle == last or first < last)  # Channels come first.
    return (rows, rows + 1) if pictorial and min(shape[rows : rows + 2]) >= MIN_IMAGE_SIDE else None


def _is_bytes(space: Box) -> bool:
    return space.dtype == np.uint8 and bool(np.all(space.high == 255))

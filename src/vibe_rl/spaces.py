"""How Gymnasium spaces map to network inputs and outputs, and to JSON."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from vibe_rl.errors import UsageError

Space = Box | Discrete

# Environments often write "no bound" as the largest float.
_UNBOUNDED = 1e30


def checked_space(space: Any, role: str) -> Space:
    """`space`, if the library can train on it."""
    if not isinstance(space, Box | Discrete):
        raise UsageError(
            f"The {role} space is a {type(space).__name__}; Box and Discrete from gymnasium.spaces "
            "are supported. Wrap the environment to convert it."
        )
    if flat_size(space) == 0:
        raise UsageError(f"The {role} space {space} is empty.")
    return space


def flat_size(space: Space) -> int:
    """The width of a space as a vector. A Discrete space has one entry for each member."""
    return int(space.n) if isinstance(space, Discrete) else math.prod(space.shape)


def array_spec(space: Space) -> jax.ShapeDtypeStruct:
    """The shape and dtype of one member on the device."""
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


def features(space: Space, obs: jax.Array) -> jax.Array:
    """Observations [B, *shape] as float32 network inputs [B, flat_size]."""
    if isinstance(space, Discrete):
        return jax.nn.one_hot(obs - int(space.start), int(space.n), dtype=jnp.float32)
    flat = obs.reshape(obs.shape[0], -1).astype(jnp.float32)
    is_image = space.dtype == np.uint8 and bool(np.all(space.high == 255))
    return flat / 255.0 if is_image else flat


def action_spec(space: Space) -> jax.ShapeDtypeStruct:
    """The shape and dtype of one action on the agent's scale."""
    if isinstance(space, Discrete):
        return jax.ShapeDtypeStruct((), jnp.int32)
    return jax.ShapeDtypeStruct((flat_size(space),), jnp.float32)


def bounded(space: Box) -> np.ndarray:
    """Which entries have a finite bound on both sides."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    return (low > -_UNBOUNDED) & (high < _UNBOUNDED)


class ActionDecoder:
    """Turns a batch of an agent's actions into members of the environment's action space.

    Agents work on one scale whatever the space: an index from 0, or a flat vector in which
    [-1, 1] spans each bounded entry. NumPy arrays give NumPy arrays of the space's own dtype;
    JAX arrays give JAX arrays.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        if isinstance(space, Box):
            self._low, self._high = space.low[None], space.high[None]
            self._whole = not np.issubdtype(space.dtype, np.floating)
            low = np.where(bounded(space), space.low.astype(np.float64), -1)[None]
            high = np.where(bounded(space), space.high.astype(np.float64), 1)[None]
            self._centre = (high + low) / 2
            # The extra half gives the outermost integers as wide a share as the others.
            self._radius = (high - low) / 2 + (0.5 if self._whole else 0.0)

    def __call__(self, actions: Any) -> Any:
        space = self._space
        on_host = isinstance(actions, np.ndarray)
        dtype = space.dtype if on_host else array_spec(space).dtype
        if isinstance(space, Discrete):
            return (actions + int(space.start)).astype(dtype)
        scaled = actions.reshape(-1, *space.shape) * self._radius + self._centre
        scaled = scaled.round() if self._whole else scaled
        return scaled.clip(self._low, self._high).astype(dtype)


def space_to_json(space: Space) -> dict[str, Any]:
    dtype = str(space.dtype)
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}


def space_from_json(record: dict[str, Any]) -> Space:
    dtype = np.dtype(record["dtype"])
    if record["type"] == "Discrete":
        return Discrete(record["n"], start=record["start"], dtype=dtype.type)
    if record["type"] != "Box":
        raise ValueError(f"unknown space {record['type']!r}")
    shape = tuple(record["shape"])
    low, high = (np.array(record[side], dtype) for side in ("low", "high"))
    low, high = (np.full(shape, x[0]) if x.size == 1 else x.reshape(shape) for x in (low, high))
    return Box(low, high, shape, dtype.type)


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """A flat list, of one value where all are equal. Strict JSON needs infinities as text."""
    flat = bound.ravel()
    values = (flat[:1] if np.all(flat == flat[0]) else flat).tolist()
    return [value if math.isfinite(value) else str(value) for value in values]

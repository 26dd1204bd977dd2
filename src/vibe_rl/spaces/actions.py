"""The one scale on which agents act, and the way from it to the environment's own space."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import ARRAY_SPACES, MAX_PARTS, at_path, fits_int32, leaves

# Environments often write "no bound" as the largest float.
_UNBOUNDED = 1e30


def check_action_space(space: Any) -> None:
    parts = leaves(space, "action")
    if not parts:
        raise UsageError(f"The action space {space} is empty.")
    if len(parts) > MAX_PARTS:
        raise UsageError(f"An action has {len(parts):,} arrays; the most is {MAX_PARTS:,}.")
    for part in parts:
        name = f"The action's part {part.name!r}" if part.path else "The action space"
        if not isinstance(part.space, ARRAY_SPACES):
            raise UsageError(
                f"{name} is a {type(part.space).__name__}. Supported are Box, Discrete, "
                "MultiDiscrete, MultiBinary, Dict and Tuple from gymnasium.spaces. Wrap the "
                "environment to convert it."
            )
        if action_size(part.space) == 0:
            raise UsageError(f"{name} {part.space} is empty.")
        if not isinstance(part.space, Box) and not fits_int32(part.space):
            raise UsageError(f"{name} {part.space} does not fit in 32 bits.")
        for depth, key in enumerate(part.path):
            if not isinstance(key, str) and isinstance(at_path(space, part.path[:depth]), Dict):
                raise UsageError(f"The keys of a Dict of actions must be text, unlike {key!r}.")
    if len({part.name for part in parts}) < len(parts):
        raise UsageError(f"Two parts of the action space {space} have the same dotted name.")


def action_size(space: Any) -> int:
    """The entries of one action."""
    return sum(math.prod(part.space.shape) for part in leaves(space))


def blank_action(space: Any) -> np.ndarray:
    """Zeros in the shape and dtype of one action on the agent's scale, for a `flat_space`."""
    shape = () if isinstance(space, Discrete) else (action_size(space),)
    return np.zeros(shape, np.float32 if isinstance(space, Box | Tuple) else np.int32)


def bounded(space: Box) -> np.ndarray:
    """Which entries have a finite bound on both sides."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    finite = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
    if space.dtype in (np.int32, np.int64):  # An infinite bound has become the largest integer.
        largest = np.iinfo(space.dtype).max - 2  # type: ignore[type-var]
        finite &= (space.low > -largest) & (space.high < largest)
    return finite


class ActionDecoder:
    """Turns a batch of an agent's actions into members of the environment's action space.

    Agents work on one scale whatever the space: indices from 0, or a flat vector in which [-1, 1]
    spans each bounded entry. Without `rescale`, that vector is in the space's units, and is only
    clipped. NumPy arrays give NumPy arrays of the space's own dtype; JAX arrays give JAX arrays.
    """

    def __init__(self, space: Any, *, rescale: bool = True) -> None:
        self.space = space
        self._first = int(space.start) if isinstance(space, Discrete) else 0
        if not isinstance(space, Box):
            self._start = np.broadcast_to(getattr(space, "start", 0), space.shape)[None]
            return
        self._low, self._high = space.low[None], space.high[None]
        self._whole = not np.issubdtype(space.dtype, np.floating)
        low = np.where(bounded(space) & rescale, space.low.astype(np.float64), -1)[None]
        high = np.where(bounded(space) & rescale, space.high.astype(np.float64), 1)[None]
        self.centre = (high + low) / 2
        # The extra half gives the outermost integers as wide a share as the others.
        self.radius = (high - low) / 2 + (0.5 if self._whole and rescale else 0.0)

    def __call__(self, actions: Any) -> Any:
        space, dtype = self.space, self.space.dtype
        on_host = isinstance(actions, np.ndarray)
        if not on_host:
            import jax

            dtype = jax.dtypes.canonicalize_dtype(dtype)
        if isinstance(space, Discrete):
            return (actions + self._first if self._first else actions).astype(dtype).reshape(-1)
        actions = actions.reshape(-1, *space.shape)
        if not isinstance(space, Box):
            return (actions + self._start).astype(dtype)
        scaled = actions * self.radius + self.centre
        scaled = scaled.round() if self._whole else scaled
        if on_host:
            return scaled.clip(self._low, self._high).astype(dtype)
        return scaled.clip(self._low.astype(float), self._high.astype(float)).astype(dtype)

    def encode(self, members: Any) -> Any:
        """The reverse: a batch of members of the space, on the agent's scale."""
        if isinstance(self.space, Box):
            actions = (members - self.centre) / np.where(self.radius > 0, self.radius, 1)
        else:
            actions = members.astype(int) - self._start
        like = blank_action(self.space)
        return actions.reshape(-1, *like.shape).astype(like.dtype)

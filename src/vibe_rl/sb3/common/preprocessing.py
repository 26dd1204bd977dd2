"""What Stable-Baselines3 makes of a space: its sizes, and whether it holds images."""

import math
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

__all__ = [
    "check_for_nested_spaces",
    "get_action_dim",
    "get_flattened_obs_dim",
    "get_obs_shape",
    "is_image_space",
    "is_image_space_channels_first",
    "maybe_transpose",
]


def is_image_space(
    observation_space: Any, check_channels: bool = False, normalized_image: bool = False
) -> bool:
    """Whether it is a Box with three axes and, unless normalised, of bytes from 0 to 255."""
    space = observation_space
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return False
    of_bytes = space.dtype == np.uint8 and not space.low.any() and (space.high == 255).all()
    if not (of_bytes or normalized_image):
        return False
    if check_channels:
        return space.shape[0 if is_image_space_channels_first(space) else -1] in (1, 3, 4)
    return True


def is_image_space_channels_first(observation_space: spaces.Box) -> bool:
    """The shortest axis is taken to be that of the channels."""
    shape = observation_space.shape
    if (shortest := shape.index(min(shape))) == 1:
        message = f"The middle axis of {shape} is the shortest. The last is taken as the channels."
        warnings.warn(message, stacklevel=2)
    return shortest == 0


def maybe_transpose(observation: np.ndarray, observation_space: Any) -> np.ndarray:
    """An image or a batch of them with the channels first, if only that fits the space."""
    if not is_image_space(observation_space) or observation.shape[-3:] == observation_space.shape:
        return observation
    moved = np.moveaxis(observation, -1, -3)
    return moved if moved.shape[-3:] == observation_space.shape else observation


def get_obs_shape(observation_space: Any) -> Any:
    """The shape in which a buffer stores one observation, or a dict of such shapes."""
    if isinstance(observation_space, spaces.Dict):
        return {key: get_obs_shape(part) for key, part in observation_space.items()}
    shape = array_shape(observation_space)
    return (1,) if isinstance(observation_space, spaces.Discrete) else shape


def get_flattened_obs_dim(observation_space: Any) -> int:
    """The length of an observation as one vector, in which each choice is one-hot."""
    return spaces.flatdim(observation_space)


def get_action_dim(action_space: Any) -> int:
    return math.prod(array_shape(action_space))


def check_for_nested_spaces(obs_space: Any) -> None:
    """Refuse a Dict or Tuple inside another, for code that needs that. The models take them."""
    if any(parts_of(part) is not None for part in (parts_of(obs_space) or {}).values()):
        raise NotImplementedError(f"{obs_space} has a Dict or Tuple inside another. Flatten it.")


def parts_of(space: Any) -> dict[Any, Any] | None:
    """The spaces in a Dict or a Tuple, by key or position."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def array_shape(space: Any) -> tuple[int, ...]:
    if getattr(space, "shape", None) is None:
        raise NotImplementedError(f"The members of {space} are not arrays, so they have no shape.")
    return space.shape

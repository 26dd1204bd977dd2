"""The last few frames of a batch of environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.sb3.common.preprocessing import is_image_space, parts_of
from vibe_rl.spaces.masks import MASK_KEY

__all__ = ["StackedObservations"]

_LAST = "terminal_observation"


class StackedObservations:
    """Joins `n_stack` frames, oldest first, with zeros for those before the episode began.

    `channels_order` is "first" or "last", or a dict of them by key. It defaults to the last axis,
    or the first for an image whose channels come first. In a Dict or Tuple, an action mask and
    whatever is not a Box stay as they are.
    """

    def __init__(
        self,
        num_envs: int,
        n_stack: int,
        observation_space: Any,
        channels_order: str | Mapping[str, Any] | None = None,
    ) -> None:
        space, order = observation_space, channels_order
        self.n_stack, self.observation_space = whole_number("n_stack", n_stack, 1), space
        if not _has_frames(space):
            raise UsageError(f"A stack of frames needs a Box, and {space} has none.")
        self.sub_stacked_observations: dict[Any, StackedObservations] = {}
        self.stacked_observation_space: Any
        if (parts := parts_of(space)) is None:
            self._hold(num_envs, space, order)
            return
        for key, part in parts.items():
            if key != MASK_KEY and _has_frames(part):
                own = order.get(key) if isinstance(order, Mapping) else order
                inner = StackedObservations(num_envs, n_stack, part, own)
                self.sub_stacked_observations[key] = inner
                parts[key] = inner.stacked_observation_space
        if isinstance(space, spaces.Dict):
            self.stacked_observation_space = spaces.Dict(list(parts.items()))
        else:
            self.stacked_observation_space = spaces.Tuple(parts.values())

    @staticmethod
    def compute_stacking(
        n_stack: int, observation_space: spaces.Box, channels_order: Any = None
    ) -> tuple[bool, int, tuple[int, ...], int]:
        """Whether frames join on the first axis, that axis in a batch, the shape, and the axis."""
        if channels_order not in (None, "first", "last"):
            raise UsageError(f'channels_order must be "first" or "last", not {channels_order!r}.')
        shape = observation_space.shape
        by_default = is_image_space(observation_space) and shape[0] == min(shape)
        if channels_order == "first" or (channels_order is None and by_default):
            return True, 1, (n_stack * shape[0], *shape[1:]), 0
        return False, -1, (*shape[:-1], n_stack * shape[-1]), -1

    def reset(self, observation: Any) -> Any:
        return self._each("_push", observation, slice(None))

    def update(
        self, observations: Any, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> tuple[Any, list[dict[str, Any]]]:
        """The stacks after a step, and `infos` with each ended episode's last stack."""
        ended = np.flatnonzero(dones)
        for index in ended:
            if _LAST in infos[index]:
                infos[index][_LAST] = self._each("_ending", infos[index][_LAST], index)
        return self._each("_push", observations, ended), infos

    def _hold(self, num_envs: int, box: spaces.Box, order: Any) -> None:
        self.channels_first, self.stack_dimension, self.stacked_shape, self.repeat_axis = (
            self.compute_stacking(self.n_stack, box, order)
        )
        # From the end, so that it suits a batch and one frame.
        self._axis = axis = -len(box.shape) if self.channels_first else -1
        self._newer: Any = (..., slice(box.shape[axis], None), *[slice(None)] * (-axis - 1))
        low, high = (np.concatenate([bound] * self.n_stack, axis) for bound in (box.low, box.high))
        self.stacked_observation_space = spaces.Box(low, high, dtype=low.dtype.type)
        self.stacked_obs = np.zeros((num_envs, *self.stacked_shape), box.dtype)

    def _each(self, method: str, obs: Any, rows: Any) -> Any:
        """A copy of `obs` in which `method` has replaced each array that is stacked."""
        if not (inner := self.sub_stacked_observations):
            return getattr(self, method)(obs, rows)
        new = {key: stack._each(method, obs[key], rows) for key, stack in inner.items()}
        if isinstance(obs, Mapping):
            return {**obs, **new}
        return tuple(new.get(at, part) for at, part in enumerate(obs))

    def _push(self, batch: np.ndarray, restarted: Any) -> np.ndarray:
        self.stacked_obs[restarted] = 0
        self.stacked_obs = self._shifted(self.stacked_obs, batch)
        return self.stacked_obs.copy()  # The caller keeps it, and an episode's end clears a row.

    def _ending(self, frame: Any, index: int) -> np.ndarray:
        return self._shifted(self.stacked_obs[index], frame)

    def _shifted(self, frames: np.ndarray, newest: Any) -> np.ndarray:
        return np.concatenate([frames[self._newer], np.asarray(newest, frames.dtype)], self._axis)


def _has_frames(space: Any) -> bool:
    if (parts := parts_of(space)) is None:
        return isinstance(space, spaces.Box) and bool(space.shape)
    return any(_has_frames(part) for key, part in parts.items() if key != MASK_KEY)

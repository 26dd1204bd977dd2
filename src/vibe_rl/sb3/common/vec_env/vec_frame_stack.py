"""Observations that hold the last few frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn, VecEnvWrapper
from vibe_rl.sb3.common.vec_env.listed import adapted
from vibe_rl.spaces.masks import MASK_KEY

__all__ = ["VecFrameStack"]


class VecFrameStack(VecEnvWrapper):
    """Joins `n_stack` frames, oldest first, with zeros for those before the episode began.

    `channels_order` is "first" or "last", or a dict of them by key. It defaults to the last axis,
    or the first for an image whose channels come first. In a Dict or Tuple, an action mask and
    whatever is not a Box stay as they are.
    """

    def __init__(
        self, venv: Any, n_stack: int, channels_order: str | Mapping[str, Any] | None = None
    ) -> None:
        venv = adapted(venv)
        super().__init__(venv)
        if not isinstance(n_stack, int | np.integer) or n_stack < 1:
            raise UsageError(f"n_stack must be a whole number above 0, not {n_stack!r}.")
        self.n_stack = n_stack
        self._stacks: dict[tuple[Any, ...], _Stack] = {}
        self.observation_space = self._stacked(venv.observation_space, channels_order, ())
        if not self._stacks:
            raise UsageError(f"VecFrameStack needs a Box, and {venv.observation_space} has none.")

    def reset(self) -> VecEnvObs:
        obs = self.venv.reset()
        for path, stack in self._stacks.items():
            stack.frames = np.zeros_like(stack.frames)
            obs = _changed(obs, path, stack.push)
        return obs

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        ended = np.flatnonzero(dones)
        for path, stack in self._stacks.items():
            for index in ended:
                if "terminal_observation" in (info := infos[index]):
                    last = info["terminal_observation"]
                    info["terminal_observation"] = _changed(last, path, stack.ending, index)
                stack.frames[index] = 0
            obs = _changed(obs, path, stack.push)
        return obs, rewards, dones, infos

    def _stacked(self, space: Any, order: Any, path: tuple[Any, ...]) -> Any:
        def inner(key: Any) -> Any:
            own = order.get(key) if isinstance(order, Mapping) else order
            return self._stacked(space[key], own, (*path, key))

        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, inner(key)) for key in space.spaces])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(inner(at) for at in range(len(space)))
        if not isinstance(space, spaces.Box) or not space.shape or path == (MASK_KEY,):
            return space
        self._stacks[path] = _Stack(space, self.n_stack, self.num_envs, _axis(space, order))
        return self._stacks[path].space


class _Stack:
    """The frames of one Box. `axis` counts from the end, so it suits a batch and one frame."""

    def __init__(self, space: spaces.Box, count: int, num_envs: int, axis: int) -> None:
        low, high = (np.concatenate([bound] * count, axis) for bound in (space.low, space.high))
        self.space = spaces.Box(low, high, dtype=low.dtype.type)
        self.frames = np.zeros((num_envs, *low.shape), space.dtype)
        self._axis = axis
        self._newer: Any = (..., slice(space.shape[axis], None), *[slice(None)] * (-axis - 1))

    def push(self, batch: np.ndarray) -> np.ndarray:
        self.frames = self._shifted(self.frames, batch)
        return self.frames.copy()  # The caller keeps it, and an episode's end clears a row.

    def ending(self, frame: Any, index: int) -> np.ndarray:
        return self._shifted(self.frames[index], frame)

    def _shifted(self, frames: np.ndarray, newest: Any) -> np.ndarray:
        return np.concatenate([frames[self._newer], np.asarray(newest, frames.dtype)], self._axis)


def _axis(space: spaces.Box, order: Any) -> int:
    if order not in (None, "first", "last"):
        raise UsageError(f'channels_order must be "first" or "last", not {order!r}.')
    image = len(space.shape) == 3 and space.dtype == np.uint8
    image = image and not space.low.any() and bool((space.high == 255).all())
    first = order == "first" if order else image and np.argmin(space.shape) == 0
    return -len(space.shape) if first else -1


def _changed(obs: Any, path: tuple[Any, ...], change: Any, *args: Any) -> Any:
    """A copy of `obs` in which `change` has replaced the array at `path`."""
    if not path:
        return change(obs, *args)
    key, value = path[0], _changed(obs[path[0]], path[1:], change, *args)
    if isinstance(obs, Mapping):
        return {**obs, key: value}
    return (*obs[:key], value, *obs[key + 1 :])

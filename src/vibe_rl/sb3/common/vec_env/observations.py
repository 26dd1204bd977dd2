"""Wrappers that change each observation by itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.preprocessing import is_image_space, is_image_space_channels_first
from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn, VecEnvWrapper
from vibe_rl.sb3.common.vec_env.listed import adapted

__all__ = ["VecExtractDictObs", "VecTransposeImage"]


class _Changing(VecEnvWrapper):
    def reset(self) -> VecEnvObs:
        return self._changed(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._changed(info["terminal_observation"])
        return self._changed(obs), rewards, dones, infos

    def _changed(self, obs: Any) -> Any:
        """It must take a batch, and also a single observation."""
        raise NotImplementedError


class VecExtractDictObs(_Changing):
    """Keeps only the entry `key` of a Dict."""

    def __init__(self, venv: Any, key: str) -> None:
        super().__init__(adapted(venv))
        space = self.observation_space
        if not isinstance(space, spaces.Dict) or key not in space.spaces:
            raise UsageError(f"VecExtractDictObs needs a Dict with the key {key!r}, not {space}.")
        self.key, self.observation_space = key, space[key]

    def _changed(self, obs: Any) -> Any:
        return obs[self.key]


class VecTransposeImage(_Changing):
    """Puts the channels of an image first, or of each in a Dict. The models take either order."""

    def __init__(self, venv: Any, skip: bool = False) -> None:
        super().__init__(adapted(venv))
        self.skip, space = skip, self.observation_space
        if skip:
            return
        if not isinstance(space, spaces.Dict):
            self.observation_space = self.transpose_space(space)
            return
        self.image_space_keys = [key for key, part in space.items() if is_image_space(part)]
        moved = {key: self.transpose_space(space[key], key) for key in self.image_space_keys}
        self.observation_space = spaces.Dict(list((space.spaces | moved).items()))

    @staticmethod
    def transpose_space(observation_space: Any, key: str = "") -> spaces.Box:
        space = observation_space
        if not is_image_space(space) or is_image_space_channels_first(space):
            raise UsageError(
                "VecTransposeImage needs images of bytes from 0 to 255, with their channels last, "
                f"but {repr(key) if key else 'the observation'} is {space}."
            )
        return spaces.Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)

    @staticmethod
    def transpose_image(image: np.ndarray) -> np.ndarray:
        return np.moveaxis(image, -1, -3)

    def transpose_observations(self, observations: Any) -> Any:
        if self.skip:
            return observations
        if not isinstance(observations, Mapping):
            return self.transpose_image(observations)
        moved = {key: self.transpose_image(observations[key]) for key in self.image_space_keys}
        return {**observations, **moved}

    def _changed(self, obs: Any) -> Any:
        return self.transpose_observations(obs)

"""Presents a VecEnv in the style of Stable-Baselines3 as a vector environment to train on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vibe_rl.sb3.common.evaluation import action_masks_of
from vibe_rl.spaces.masks import MASK_KEY, choices, holds_mask


class Bridge(VectorEnv):
    """`around` receives the actions and takes the step, so a model can call back at every one."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, envs: Any) -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.around: Callable[[np.ndarray], Any] = self.take_step
        self._latest: Any = None
        self._masked = False

    def forget(self) -> None:
        """Make the next `reset` a real one. Otherwise the episodes carry on."""
        self._latest = None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._latest is None:  # The model seeds the environments itself, once.
            obs = self.envs.reset()
            wanted = choices(self.single_action_space) and not holds_mask(
                self.envs.observation_space
            )
            masks = action_masks_of(self.envs, None) if wanted else None
            self._masked = masks is not None
            self._latest = obs, {MASK_KEY: masks} if self._masked else {}
        return self._latest

    def take_step(self, actions: np.ndarray) -> Any:
        result = self.envs.step(actions)
        info = {MASK_KEY: action_masks_of(self.envs, result[3])} if self._masked else {}
        self._latest = result[0], info
        return result

    def step(self, actions: Any) -> Any:
        obs, rewards, dones, infos = self.around(actions)
        info, truncated = dict(self._latest[1]), np.zeros(self.num_envs, bool)
        if (
            not self._masked
            and MASK_KEY in infos[0]
            and not holds_mask(self.envs.observation_space)
        ):
            info[MASK_KEY] = None  # The collector explains that reset must give it too.
        if dones.any():
            truncated[:] = [each.get("TimeLimit.truncated", False) for each in infos]
            info["final_obs"] = [each.get("terminal_observation") for each in infos]
            if self._masked:
                info["final_info"] = {MASK_KEY: [each.get(MASK_KEY) for each in infos]}
        return obs, rewards, dones & ~truncated, dones & truncated, info

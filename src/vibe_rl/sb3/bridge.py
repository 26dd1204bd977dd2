"""Presents a VecEnv in the style of Stable-Baselines3 as a vector environment to train on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from vibe_rl.sb3.common.mask_reader import MaskReader
from vibe_rl.sb3.common.vec_env.batches import row
from vibe_rl.spaces.masks import MASK_KEY


class Bridge(VectorEnv):
    """`around` receives the actions and takes the step, so a model can call back at every one."""

    autoreset_mode = AutoresetMode.SAME_STEP
    _masks: MaskReader

    def __init__(self, envs: Any) -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.around: Callable[[np.ndarray], Any] = self.take_step
        self._latest: Any = None  # The arguments for `_masks`.
        self._masked = False

    def forget(self) -> None:
        """Make the next `reset` a real one. Otherwise the episodes carry on."""
        self._latest = None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._latest is None:  # The model seeds the environments itself, once.
            self._latest = (self.envs.reset(),)
            self._masks = masks = MaskReader(self.envs)
            # The collector finds an observation's mask by itself.
            self._masked = masks.has_method or not (masks.in_obs or masks(*self._latest) is None)
        return self._latest[0], self._mask_info()

    def take_step(self, actions: np.ndarray) -> Any:
        result = obs, _, dones, infos = self.envs.step(actions)
        self._latest = obs, dones, infos
        return result

    def step(self, actions: Any) -> Any:
        obs, rewards, dones, infos = self.around(actions)
        info, truncated = self._mask_info(), np.zeros(self.num_envs, bool)
        if not self._masked and MASK_KEY in infos[0] and not self._masks.in_obs:
            info[MASK_KEY] = None  # The collector explains that reset must give it too.
        dones = np.asarray(dones, bool)
        if dones.any():
            info["final_obs"] = last = [each.get("terminal_observation") for each in infos]
            for index in np.flatnonzero(dones).tolist():
                if last[index] is None:  # A VecEnv of the user's own. Nothing can be bootstrapped.
                    last[index] = row(obs, index)
                else:
                    truncated[index] = infos[index].get("TimeLimit.truncated", False)
            if self._masked:
                info["final_info"] = {MASK_KEY: [each.get(MASK_KEY) for each in infos]}
        return obs, rewards, dones & ~truncated, truncated, info

    def _mask_info(self) -> dict[str, Any]:
        """Read just before acting, as a callback or the script may have moved the environments."""
        masks = self._masks(*self._latest) if self._masked else None
        return {} if masks is None else {MASK_KEY: masks}

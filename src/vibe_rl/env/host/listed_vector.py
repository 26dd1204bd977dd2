"""SuperSuit's kind of vector environment, as a standard one that resets in the same step.

Its spaces are those of a single environment, its infos are a list, and an episode's last
observation is in `terminal_observation`.
"""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from vibe_rl.errors import UsageError
from vibe_rl.spaces.nested_actions import members

_LAST = "terminal_observation"


class ListedVector(VectorEnv):
    def __init__(self, envs: Any) -> None:
        self._envs = envs
        described = all(hasattr(envs, n) for n in ("num_envs", "observation_space", "action_space"))
        result = envs.reset(seed=0) if described else None
        if not (isinstance(result, tuple) and isinstance(result[-1], list)):
            raise UsageError(
                f"The vector environment {type(envs).__name__} has no single_observation_space. "
                "Give it that and single_action_space, or pass a factory of single environments."
            )
        self.num_envs, self.metadata = envs.num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.observation_space = batch_space(envs.observation_space, envs.num_envs)
        self.action_space = batch_space(envs.action_space, envs.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, infos = self._envs.reset(seed=seed, options=options)
        return obs, self._merged(infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, infos = self._envs.step(members(actions, self.num_envs))
        infos = list(infos)
        for index in np.flatnonzero(np.logical_or(terminated, truncated)):
            own = dict(infos[index])
            # An agent that ends before the others has none, as nothing was reset.
            last = own.pop(_LAST, list(iterate(self.observation_space, obs))[index])
            infos[index] = own | {"final_obs": last, "final_info": own}
        return obs, reward, terminated, truncated, self._merged(infos)

    def close_extras(self, **options: Any) -> None:
        self._envs.close()

    def _merged(self, infos: list[dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for index, info in enumerate(infos):
            merged = self._add_info(merged, info, index)
        return merged

"""SuperSuit's vectors as a VecEnv.

They have the spaces of one environment, give a list of infos and reset in the same step. The
wrapper that SuperSuit offers for Stable-Baselines3 lacks `seed`, `get_attr` and `env_method`.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
    is_vec_env,
    layers,
)


class ListedVecEnv(VecEnv):
    """The environments inside are out of reach, so attributes are those of the whole vector."""

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.envs = [vector]  # Where a model listens for the script's own resets.
        super().__init__(vector.num_envs, vector.observation_space, vector.action_space)

    def reset(self) -> VecEnvObs:
        result = self.vector.reset(seed=self._seeds[0], options=self._options[0] or None)
        if not (isinstance(result, tuple) and isinstance(result[-1], list)):
            raise UsageError(
                f"{type(self.vector).__name__} has no single_observation_space, and its reset does "
                "not give (observations, a list of infos). Build a batch with make_vec_env."
            )
        self._reset_seeds()
        self._reset_options()
        obs, self.reset_infos = result
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, terminated, truncated, infos = self.vector.step(self._actions)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        cuts = (truncated & ~terminated).tolist()
        infos = [{**x, "TimeLimit.truncated": cut} for x, cut in zip(infos, cuts, strict=True)]
        self.reset_infos = infos  # It merges those of a reset into the step's.
        return obs, np.array(rewards, np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.vector.close()

    def get_images(self) -> Sequence[Any]:
        return [self.vector.render()]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.vector, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise self._out_of_reach("set_attr")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise self._out_of_reach("env_method")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _out_of_reach(self, method: str) -> UsageError:
        return UsageError(
            f"{method} cannot reach the environments inside a {type(self.vector).__name__}. "
            "Set them up before you build it."
        )


def adapted(env: Any) -> Any:
    """`env` with a `ListedVecEnv` in the place of any such vector, and of SuperSuit's wrapper."""
    if _is_listed(env):
        return ListedVecEnv(env)
    if not is_vec_env(env):
        return env
    *wrappers, base = layers(env)
    if not _is_listed(base):
        return env
    if len(wrappers) == 1:
        return ListedVecEnv(base)
    wrappers[-2].venv = ListedVecEnv(base)
    return env


def _is_listed(env: Any) -> bool:
    if isinstance(env, gymnasium.Env) or is_vec_env(env):
        return False
    if getattr(env, "single_observation_space", None) is not None:
        return False
    return all(hasattr(env, name) for name in ("num_envs", "observation_space", "action_space"))

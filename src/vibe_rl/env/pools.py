"""Batches of Gymnasium environments that step together on the host."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from vibe_rl.errors import UsageError


class PoolStep(NamedTuple):
    obs: np.ndarray  # What to act on next.
    next_obs: np.ndarray  # What the action led to. It differs from `obs` at an episode's end.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    endings: dict[int, dict[str, float]]  # Numeric info of each environment whose episode ended.
    resetting: np.ndarray | None = None  # Environments that spent the call on a reset.


class Pool(Protocol):
    num_envs: int
    observation_space: Any
    action_space: Any

    def reset(self, seeds: list[int]) -> np.ndarray: ...

    def step(self, actions: np.ndarray) -> PoolStep: ...

    def close(self) -> None: ...


class LocalPool:
    """Environments in this process. It leaves out the info merging that slows `SyncVectorEnv`."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        self._envs = envs
        self.num_envs = len(envs)
        self.observation_space: Any = envs[0].observation_space
        self.action_space: Any = envs[0].action_space

    def reset(self, seeds: list[int]) -> np.ndarray:
        results = [env.reset(seed=seed) for env, seed in zip(self._envs, seeds, strict=True)]
        for result in results:
            if not isinstance(result, tuple) or len(result) != 2:
                raise UsageError("The environment's reset must return (observation, info).")
            check_shape(np.shape(result[0]), self.observation_space)
        return np.array([obs for obs, _ in results], self.observation_space.dtype)

    def step(self, actions: np.ndarray) -> PoolStep:
        space, count = self.observation_space, self.num_envs
        obs = next_obs = np.empty((count, *space.shape), space.dtype)
        reward = np.empty(count)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        endings, starts = {}, {}
        discrete = type(self.action_space) is gymnasium.spaces.Discrete
        members = actions.tolist() if discrete else [actions[i, ...] for i in range(count)]
        for index, env in enumerate(self._envs):
            result = env.step(members[index])
            if len(result) != 5:
                raise UsageError(
                    "The environment's step must return (observation, reward, terminated, "
                    f"truncated, info), but returns {len(result)} values."
                )
            # Copies the observation before any reset, as an environment may reuse its array.
            next_obs[index], gain, stopped, cut, info = result
            reward[index] = gain.item() if type(gain) is np.ndarray else gain
            if stopped or cut:
                terminated[index], truncated[index] = bool(stopped), bool(cut)
                endings[index] = numeric_info(info)
                starts[index] = env.reset()[0]
        if starts:
            obs = next_obs.copy()
            for index, start in starts.items():
                obs[index] = start
        return PoolStep(obs, next_obs, reward, terminated, truncated, endings)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def numeric_info(info: Mapping[Any, Any]) -> dict[str, float]:
    """The entries of `info` that are single finite numbers."""
    return {
        str(name): float(value)
        for name, value in info.items()
        if _is_number(value) and math.isfinite(value)
    }


def check_shape(shape: tuple[int, ...], space: gymnasium.Space) -> None:
    if shape != space.shape:
        raise UsageError(
            f"The environment gives observations of shape {shape}, but its observation space has "
            f"shape {space.shape}. Make the two agree."
        )


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape == () and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real)

"""A Gymnasium `VectorEnv` as a pool, in any autoreset mode, and pools of subprocesses."""

import functools
import logging
import multiprocessing
import signal
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from vibe_rl.env.pools import PoolStep, check_shape, numeric_info

log = logging.getLogger("vibe_rl")


class VectorPool:
    def __init__(self, envs: VectorEnv) -> None:
        self._envs = envs
        self.num_envs = envs.num_envs
        self.observation_space: Any = envs.single_observation_space
        self.action_space: Any = envs.single_action_space
        # Sync and async envs may share one `metadata` dict, so their own attribute comes first.
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        if self._mode is AutoresetMode.NEXT_STEP and type(envs) in (SyncVectorEnv, AsyncVectorEnv):
            # These two can reset single environments on request, which wastes no step.
            self._mode = AutoresetMode.DISABLED
        elif self._mode is AutoresetMode.NEXT_STEP and self.num_envs > 1:
            log.warning(
                "This vector environment resets in the next step, so it takes some steps that are "
                "neither used nor counted. A factory, or same-step autoreset, wastes none."
            )
        self._resetting: np.ndarray | None = None

    def reset(self, seeds: list[int]) -> np.ndarray:
        one_each = isinstance(self._envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seed: Any = seeds if one_each else seeds[0]
        obs = self._copy(self._envs.reset(seed=seed)[0])
        check_shape(obs.shape[1:], self.observation_space)
        self._resetting = None
        return obs

    def step(self, actions: np.ndarray) -> PoolStep:
        result, reward, terminated, truncated, info = self._envs.step(actions)
        obs = next_obs = self._copy(result)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        done = terminated | truncated
        resetting, self._resetting = self._resetting, None
        ended = np.flatnonzero(done).tolist()
        if ended and self._mode is AutoresetMode.SAME_STEP:
            next_obs = obs.copy()
            for index in ended:
                next_obs[index] = info["final_obs"][index]
            info = info.get("final_info", {})
        elif ended and self._mode is AutoresetMode.DISABLED:
            obs = self._copy(self._envs.reset(options={"reset_mask": done})[0])
        elif ended:
            self._resetting = done
        endings = {index: _info_of(info, index) for index in ended}
        reward = np.array(reward, np.float64)
        return PoolStep(obs, next_obs, reward, terminated, truncated, endings, resetting)

    def close(self) -> None:
        self._envs.close()

    def _copy(self, obs: Any) -> np.ndarray:
        return np.array(obs, self.observation_space.dtype)


class SubprocessPool(VectorPool):
    """One process for each environment. They are spawned: a fork of JAX's threads deadlocks."""

    def __init__(self, factory: Callable[[], gymnasium.Env], count: int) -> None:
        builders = [functools.partial(_worker_env, factory, multiprocessing.current_process().pid)]
        mode = AutoresetMode.SAME_STEP
        self._workers = AsyncVectorEnv(builders * count, context="spawn", autoreset_mode=mode)
        self._busy = False
        super().__init__(self._workers)

    def step(self, actions: np.ndarray) -> PoolStep:
        self._busy = True
        step = super().step(actions)
        self._busy = False
        return step

    def close(self) -> None:
        if not self._busy:
            self._workers.close()
            return
        # A step failed or hangs, so the workers may never answer.
        for process in self._workers.processes:
            process.kill()
            process.join()
        self._workers.closed = True


class _FinalInfoOnly(gymnasium.Wrapper):
    """Sends less down the pipe, and only floats: a vector info takes the first value's dtype."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**options)[0], {}

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:  # The reset that follows may reuse the observation's array.
            return np.array(obs), reward, terminated, truncated, numeric_info(info)
        return obs, reward, terminated, truncated, {}


def _worker_env(factory: Callable[[], gymnasium.Env], parent: int | None) -> gymnasium.Env:
    if multiprocessing.current_process().pid != parent:
        # Ctrl-C and schedulers signal every process. Workers carry on until the run has saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _FinalInfoOnly(factory())


def _info_of(info: dict[str, Any], index: int) -> dict[str, float]:
    """One environment's part of a vector info, in which `_name` says who has `name`."""
    return numeric_info(
        {
            name: values[index]
            for name, values in info.items()
            if isinstance(values, np.ndarray) and values.ndim and not str(name).startswith("_")
            if f"_{name}" not in info or info[f"_{name}"][index]
        }
    )

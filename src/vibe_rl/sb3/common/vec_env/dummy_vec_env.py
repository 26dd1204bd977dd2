"""Environments that take turns in this process."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np

from vibe_rl.env.host.reader import checked_reset
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)
from vibe_rl.sb3.common.vec_env.batches import blank, write
from vibe_rl.sb3.common.wrappers import checked_env, is_wrapped

__all__ = ["DummyVecEnv"]


class DummyVecEnv(VecEnv):
    """Calls each of `env_fns` once. It is faster than processes unless a step is slow."""

    def __init__(self, env_fns: Iterable[Callable[[], gymnasium.Env]]) -> None:
        self.envs = [checked_env(build()) for build in checked_factories(env_fns)]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise UsageError(
                "The functions given to DummyVecEnv return the same environment. "
                "Build a new one in each call, as in lambda: gymnasium.make(id)."
            )
        first = self.envs[0]
        super().__init__(len(self.envs), first.observation_space, first.action_space)
        self.metadata = first.metadata
        # The results of the last step, which callbacks read under these names.
        self.buf_rews = np.zeros(self.num_envs, np.float32)
        self.buf_dones = np.zeros(self.num_envs, bool)
        self.buf_infos: list[dict[str, Any]] = [{} for _ in self.envs]

    def reset(self) -> VecEnvObs:
        batch = blank(self.observation_space, self.num_envs)
        for index, env in enumerate(self.envs):
            # Many environments' `reset` takes no options at all.
            extra = {"options": self._options[index]} if self._options[index] else {}
            result = env.reset(seed=self._seeds[index], **extra)
            obs, self.reset_infos[index] = checked_reset(result)
            write(batch, index, obs)
        self._reset_seeds()
        self._reset_options()
        return batch

    def step_async(self, actions: np.ndarray) -> None:
        self._check_count(actions, "actions")
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        count, actions = self.num_envs, self.actions
        batch = blank(self.observation_space, count)
        rewards, dones, infos = np.empty(count, np.float32), np.zeros(count, bool), []
        for index, env in enumerate(self.envs):
            result = env.step(actions[index])
            if len(result) != 5:
                raise UsageError(
                    "The environment's step must return (observation, reward, terminated, "
                    f"truncated, info), but returns {len(result)} values."
                )
            obs, reward, terminated, truncated, info = result
            rewards[index] = reward.item() if type(reward) is np.ndarray else reward
            # An environment may reuse its info and its observation, so neither is handed on.
            info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
            if terminated or truncated:
                dones[index] = True
                info["terminal_observation"] = copy.deepcopy(obs)
                obs, self.reset_infos[index] = env.reset()
            write(batch, index, obs)
            infos.append(info)
        self.buf_rews, self.buf_dones, self.buf_infos = rewards, dones, infos
        return batch, rewards, dones, infos

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def has_attr(self, attr_name: str) -> bool:
        return all(env.has_wrapper_attr(attr_name) for env in self.envs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [self.envs[i].get_wrapper_attr(attr_name) for i in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set the attribute on the layer that has it, so that the environment sees the change."""
        for index in self._get_indices(indices):
            self.envs[index].set_wrapper_attr(attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each environment. With no arguments, it may be a property."""
        return [
            found(*args, **kwargs) if callable(found) or args or kwargs else found
            for found in self.get_attr(method_name, indices)
        ]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [is_wrapped(self.envs[i], wrapper_class) for i in self._get_indices(indices)]


def checked_factories(env_fns: Any) -> list[Callable[[], Any]]:
    factories = list(env_fns) if isinstance(env_fns, Iterable) else []
    if not factories or not all(map(callable, factories)):
        raise UsageError(
            "A VecEnv needs a list of functions that each build an environment, "
            f"such as [lambda: env], not {env_fns!r:.80}."
        )
    return factories

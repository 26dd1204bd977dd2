"""Suites that step many environments in one call, on threads of their own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.spaces.nested_actions import each_part, rows_of


class Batch(VectorEnv[Any, Any, Any]):
    """It resets in the step that ends an episode, and `reset` takes a seed for each environment."""

    autoreset_mode = AutoresetMode.SAME_STEP
    time_limit: int | None = None
    picture: Callable[[Any], np.ndarray] | None = None  # Draws one observation, in RGB.


@dataclasses.dataclass(frozen=True)
class BatchedFactory(GymnasiumFactory):
    """Without wrappers, a run steps one `batch`. Otherwise each environment is a batch of one."""

    def batch(self, count: int) -> Batch:
        raise NotImplementedError

    def _bare(self, extra: dict[str, Any]) -> gymnasium.Env[Any, Any]:
        return _Single(self.batch(1), self.id, extra.get("render_mode"))


class _Single(gymnasium.Env[Any, Any]):
    def __init__(self, batch: Batch, env_id: str, render_mode: str | None) -> None:
        self._batch, self.render_mode = batch, render_mode
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.metadata = {"render_modes": ["rgb_array"] if batch.picture else [], "render_fps": 15}
        self.spec = EnvSpec(env_id.rpartition(":")[2], max_episode_steps=batch.time_limit)
        self._obs: Any = None
        self._next_start: Any = None  # The batch has already begun the next episode.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        start, self._next_start = self._next_start, None
        if seed is not None or start is None:
            seeds: Any = [int(self.np_random.integers(2**31)) if seed is None else seed]
            start = self._batch.reset(seed=seeds)[0]
        self._obs = rows_of(start, 0)
        return self._obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = each_part(lambda x: np.asarray(x, self.action_space.dtype)[None], action)
        obs, reward, terminated, truncated, info = self._batch.step(actions)
        self._obs = rows_of(obs, 0)
        if terminated[0] or truncated[0]:
            self._next_start, self._obs, info = obs, info["final_obs"][0], info["final_info"]
        own = {name: values[0] for name, values in info.items()}
        return self._obs, float(reward[0]), bool(terminated[0]), bool(truncated[0]), own

    def render(self) -> Any:
        return self._batch.picture(self._obs) if self.render_mode and self._batch.picture else None

    def close(self) -> None:
        self._batch.close()

"""Observations that hold the last few frames."""

from collections.abc import Mapping
from typing import Any

from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn, VecEnvWrapper
from vibe_rl.sb3.common.vec_env.listed import adapted
from vibe_rl.sb3.common.vec_env.stacked_observations import StackedObservations

__all__ = ["VecFrameStack"]


class VecFrameStack(VecEnvWrapper):
    """Joins the last `n_stack` observations, as `StackedObservations` describes."""

    def __init__(
        self, venv: Any, n_stack: int, channels_order: str | Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(adapted(venv))
        self.n_stack = n_stack
        self.stacked_obs = StackedObservations(
            self.num_envs, n_stack, self.observation_space, channels_order
        )
        self.observation_space = self.stacked_obs.stacked_observation_space

    def reset(self) -> VecEnvObs:
        return self.stacked_obs.reset(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        obs, infos = self.stacked_obs.update(obs, dones, infos)
        return obs, rewards, dones, infos

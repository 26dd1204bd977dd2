"""Episode statistics for a whole batch of environments."""

import os
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from vibe_rl.sb3.common.monitor import ResultsWriter, episode_summary, has_monitor
from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnvObs,
    VecEnvStepReturn,
    VecEnvWrapper,
    layers,
)
from vibe_rl.sb3.common.vec_env.listed import adapted

__all__ = ["VecMonitor"]


class VecMonitor(VecEnvWrapper):
    """As `Monitor`, with one file for all the environments."""

    def __init__(
        self,
        venv: Any,
        filename: str | os.PathLike[str] | None = None,
        info_keywords: Sequence[str] = (),
    ) -> None:
        venv = adapted(venv)
        super().__init__(venv)
        if has_monitor(venv):
            warnings.warn(
                "These environments have a Monitor already. VecMonitor replaces its statistics.",
                stacklevel=2,
            )
        self.t_start, self.info_keywords, self.episode_count = time.time(), info_keywords, 0
        self.episode_returns = np.zeros(self.num_envs)
        self.episode_lengths = np.zeros(self.num_envs, int)
        header = {"t_start": self.t_start, "env_id": "None"}
        self.results_writer = ResultsWriter(filename, header, info_keywords) if filename else None

    def reset(self) -> VecEnvObs:
        self.episode_returns[:] = self.episode_lengths[:] = 0
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        self.episode_returns += rewards
        self.episode_lengths += 1
        infos = list(infos)
        for index in np.flatnonzero(dones):
            total, length = self.episode_returns[index], self.episode_lengths[index]
            seconds = time.time() - self.t_start
            episode = episode_summary(total, length, seconds, infos[index], self.info_keywords)
            infos[index] = {**infos[index], "episode": episode}
            self.episode_returns[index] = self.episode_lengths[index] = 0
            self.episode_count += 1
            if self.results_writer is not None:
                self.results_writer.write_row(episode)
        return obs, rewards, dones, infos


def is_monitored(venv: Any) -> bool:
    """Whether episodes end with info["episode"]. Stable-Baselines3's own monitors count."""
    names = (kind.__name__ for layer in layers(venv) for kind in type(layer).__mro__)
    return "VecMonitor" in names or has_monitor(venv)

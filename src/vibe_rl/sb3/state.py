"""The attributes of a model that `learn` keeps up to date, and that callbacks read."""

import collections
import statistics
import time
from typing import Any, ClassVar

from vibe_rl.sb3.common.logger.logger import Logger, logger_for
from vibe_rl.sb3.common.vec_env import unwrap_vec_normalize


class ModelState:
    on_policy: ClassVar[bool]
    # Our metrics, with their names in the logger and the factor between the two.
    metric_names: ClassVar[dict[str, tuple[str, float]]]

    gamma: float
    stats_window_size: int

    def __init__(self) -> None:
        self.env: Any = None
        self.num_timesteps = self._n_updates = 0
        self._total_timesteps, self._current_progress_remaining = 1, 1.0
        self.ep_info_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self.ep_success_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self.logger: Logger = logger_for(0, None, "", True)
        self._start = 0, time.monotonic()

    @property
    def n_envs(self) -> int:
        return 1 if self.env is None else self.env.num_envs

    def get_env(self) -> Any:
        return self.env

    def get_vec_normalize_env(self) -> Any:
        return None if self.env is None else unwrap_vec_normalize(self.env)

    def dump_logs(self) -> None:
        first_step, began = self._start
        record, elapsed = self.logger.record, max(time.monotonic() - began, 1e-9)
        for key, label in (("r", "rollout/ep_rew_mean"), ("l", "rollout/ep_len_mean")):
            if self.ep_info_buffer:
                record(label, statistics.fmean(episode[key] for episode in self.ep_info_buffer))
        if self.ep_success_buffer:
            record("rollout/success_rate", statistics.fmean(self.ep_success_buffer))
        record("time/fps", int((self.num_timesteps - first_step) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

"""The attributes of a model that `learn` keeps up to date, and that callbacks read."""

import abc
import collections
import statistics
import time
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from vibe_rl.sb3.common.logger.logger import Logger, logger_for
from vibe_rl.sb3.common.vec_env import unwrap_vec_normalize
from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.tensor import as_tensor
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import Transition


class ModelState:
    algorithm: ClassVar[str]
    on_policy: ClassVar[bool]
    # The arguments that may be schedules, and the settings they are.
    tunable: ClassVar[dict[str, tuple[str, ...]]]
    # Our metrics, with their names in the logger and the factor between the two.
    metric_names: ClassVar[dict[str, tuple[str, float]]]

    gamma: float
    stats_window_size: int
    tensorboard_log: Any
    verbose: int
    _session: Any  # A `Session`, once the model has had an environment.

    def __init__(self) -> None:
        self.env: Any = None
        self.num_timesteps = self._n_updates = self._episode_num = 0
        self._total_timesteps, self._current_progress_remaining = 1, 1.0
        self.ep_info_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self.ep_success_buffer: Any = collections.deque(maxlen=self.stats_window_size)
        self._logger, self._own_logger, self._log_name = logger_for(0), True, ""
        self._learning = False
        self._start = 0, time.monotonic()

    @property
    def n_envs(self) -> int:
        return 1 if self.env is None else self.env.num_envs

    @property
    def logger(self) -> Logger:
        return self._logger

    def set_logger(self, logger: Logger) -> None:
        self._logger = logger

    def get_env(self) -> Any:
        return self.env

    def get_vec_normalize_env(self) -> Any:
        return None if self.env is None else unwrap_vec_normalize(self.env)

    def dump_logs(self, iteration: int = 0) -> None:
        first_step, began = self._start
        record, elapsed = self.logger.record, max(time.monotonic() - began, 1e-9)
        if iteration:
            record("time/iterations", iteration, exclude="tensorboard")
        if not self.on_policy:
            record("time/episodes", self._episode_num, exclude="tensorboard")
        for key, label in (("r", "rollout/ep_rew_mean"), ("l", "rollout/ep_len_mean")):
            if self.ep_info_buffer:
                record(label, statistics.fmean(episode[key] for episode in self.ep_info_buffer))
        if self.ep_success_buffer:
            record("rollout/success_rate", statistics.fmean(self.ep_success_buffer))
        record("time/fps", int((self.num_timesteps - first_step) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _open_logger(self, *, new_folder: bool) -> None:
        """Follow `verbose` and `tensorboard_log`, unless the script has set its own logger."""
        if self._own_logger:
            logger = logger_for(self.verbose, self.tensorboard_log, self._log_name, new_folder)
            self._logger, self._own_logger = logger, True

    def _now(self, name: str, remaining: float | None = None) -> Any:
        value = getattr(self, name)
        remaining = self._current_progress_remaining if remaining is None else remaining
        return value(remaining) if callable(value) else value

    def _current_settings(self) -> dict[str, float]:
        values = {name: self._now(name) for name in self.tunable}
        return {
            setting: float(value)
            for name, value in values.items()
            if value is not None
            for setting in self.tunable[name]
        }

    def _explored(self, action: np.ndarray) -> np.ndarray:
        """The policy's actions as the environments are to get them, on the agent's scale."""
        return action

    def _begin_episode(self, index: int | None) -> None:
        """For one environment, or for all when `learn` starts."""

    def _begin_rollout(self) -> None:
        pass

    def _to_learn_from(self, rollout: Transition) -> Transition:
        return rollout

    def _lazy_locals(self) -> dict[str, Callable[[], Any]]:
        """The entries of a callback's `locals` that are worked out only if it asks."""

        def obs_tensor() -> Any:
            parts = unpacked(self._session.latest[1]).parts
            return as_tensor(self._session.agent.task.layout.nest(parts))

        return {"obs_tensor": obs_tensor}

    @abc.abstractmethod
    def _settled(self, rollout_steps: int | None = None) -> Session:
        """The session, once all that has been assigned is in effect."""

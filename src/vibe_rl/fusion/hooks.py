"""Connects callbacks in the style of Stable-Baselines3 to a run of the native driver."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.errors import UsageError
from vibe_rl.fusion.callbacks import (
    BlockingRateCallback,
    EpisodeCallback,
    EpisodicRewardCallback,
    LearnRateEntCallback,
)
from vibe_rl.fusion.runs import Run
from vibe_rl.runner.callbacks import LogPoint, episode_rows
from vibe_rl.runner.report import Report
from vibe_rl.sb3.common.callbacks import CallbackList, CheckpointCallback, EvalCallback
from vibe_rl.sb3.common.callbacks.base import checked_callback
from vibe_rl.sb3.common.logger.logger import logger_for
from vibe_rl.sb3.learning.bridge import Bridge

_BY_EPISODE = (EpisodicRewardCallback, BlockingRateCallback, LearnRateEntCallback)
_TUNABLE = {"learning_rate": "lr", "ent_coef": "ent_coef"}
_SCHEDULES = ("lr_schedule", "exploration_rate", "exploration_schedule")
_USE_A_MODEL = "Pass the callback to the learn method of a model from vibe_rl.sb3."


def flattened(callbacks: Any) -> list[Any]:
    """Each callback once, out of any lists."""
    if callbacks is None:
        return []
    one = checked_callback(callbacks)
    if isinstance(one, EvalCallback | CheckpointCallback):
        raise UsageError(
            f"A run needs no {type(one).__name__}: it follows runner.eval_every and "
            f"runner.checkpoint_interval. {_USE_A_MODEL}"
        )
    if type(one).__name__ != "CallbackList":  # Stable-Baselines3's own too.
        return [one]
    return list({id(x): x for inner in one.callbacks for x in flattened(inner)}.values())


def needs_steps(callbacks: Sequence[Any]) -> bool:
    """A subclass may do anything at a step, so only our own classes are known not to."""
    return any(type(callback) not in _BY_EPISODE for callback in callbacks)


@contextlib.contextmanager
def hooked(run: Run, callbacks: Sequence[Any], envs: Any) -> Iterator[dict[str, Any]]:
    """The arguments for `run_training`. Without `envs`, a VecEnv, the run is compiled."""
    # The run has its own schedules, so a LearnRateEntCallback only watches them.
    watching = [x for x in callbacks if type(x) in _BY_EPISODE or _schedules(x)]
    algo: Any = run.config.algo

    def observe(step: int, report: Report, rows: Any) -> None:
        for episode in episode_rows(report, 0):
            for callback in watching:
                callback.end_episode(episode)
        for callback in filter(_schedules, watching):
            values = callback.follow(run.schedules, step)
            callback.current_learning_rate = values.get("lr", getattr(algo, "lr", None))
            callback.current_entropy = values.get("ent_coef", getattr(algo, "ent_coef", None))

    if envs is None:
        yield {"observers": [observe]}
        return
    stepped = CallbackList(x for x in callbacks if not any(x is other for other in watching))
    model = _Model(run, envs, stepped)
    bridge = Bridge(envs)
    bridge.around = lambda actions: model.step(bridge, actions)
    envs.seed(run.config.runner.seed % 2**32)
    stepped.init_callback(model)
    total = run.config.runner.total_timesteps
    stepped.on_training_start({"self": model, "total_timesteps": total, "env": envs}, {})
    # The final evaluation takes a bridge of its own, whose steps no callback sees.
    arguments = {"env": bridge, "eval_env": Bridge(envs), "callbacks": [model.at_log_point]}
    yield arguments | {"observers": [observe]}
    stepped.on_training_end()


def _schedules(callback: EpisodeCallback) -> bool:
    return type(callback) is LearnRateEntCallback


class _Model:
    """What a callback finds as `self.model`. Its wishes are carried out at the next log point."""

    def __init__(self, run: Run, envs: Any, callback: CallbackList) -> None:
        self.env, self.n_envs, self.num_timesteps = envs, envs.num_envs, 0
        self.logger = logger_for(0)
        self._callback, self._continue_training, self._steps = callback, True, 0
        algo = run.config.algo
        self._rollout = getattr(algo, "n_steps", getattr(algo, "train_freq", 1))
        self._settings = {name: x for name, x in _TUNABLE.items() if hasattr(algo, x)}
        self._show(algo)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"A FUSION run's model has no {name}. {_USE_A_MODEL}")

    def __setattr__(self, name: str, value: Any) -> None:
        is_setting = any(name in known for known in (*SB3_DEFAULTS.values(), _SCHEDULES))
        if is_setting and name not in self._settings:
            raise UsageError(f"A callback cannot assign {name} in a FUSION run. {_USE_A_MODEL}")
        super().__setattr__(name, value)

    def get_env(self) -> Any:
        return self.env

    def step(self, bridge: Bridge, actions: np.ndarray) -> Any:
        callback = self._callback
        if self._continue_training and self._steps == 0:
            callback.on_rollout_start()
        result = bridge.take_step(actions)
        self.num_timesteps += self.n_envs
        if self._continue_training:
            names = dict(zip(("new_obs", "rewards", "dones", "infos"), result, strict=True))
            callback.update_locals(names | {"actions": actions, "n_steps": self._steps})
            self._continue_training = callback.on_step()
            self._steps = (self._steps + 1) % self._rollout
            if self._steps == 0:
                callback.on_rollout_end()
        return result

    def at_log_point(self, point: LogPoint) -> None:
        self.num_timesteps = point.step  # A resumed run did not start at 0.
        for name, setting in self._settings.items():
            if getattr(self, name) != self._shown[name]:
                point.set(**{setting: getattr(self, name)})
        self._show(point.config)
        for name, value in self.logger.name_to_value.items():
            is_number = isinstance(value, int | float | np.number) and np.isfinite(value)
            if is_number and name not in point.metrics:
                point.log(**{name: value})
        self.logger.dump(point.step)
        if not self._continue_training:
            point.stop()

    def _show(self, algo: Any) -> None:
        self._shown = {name: getattr(algo, setting) for name, setting in self._settings.items()}
        vars(self).update(self._shown)

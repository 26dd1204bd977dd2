"""One call of `learn`: the callback's events, and the logger's rows.

It keeps `_n_updates`, `_total_timesteps` and `_current_progress_remaining` up to date on the model,
where callbacks that were written for Stable-Baselines3 read them.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from vibe_rl.runner.report import Report
from vibe_rl.sb3.common.callbacks import CallbackList, ProgressBarCallback
from vibe_rl.sb3.common.callbacks.base import as_callback
from vibe_rl.sb3.session import Session
from vibe_rl.sb3.state import ModelState

log = logging.getLogger("vibe_rl")


class _Stopped(Exception):
    """A callback returned False. The rollout that was under way is dropped."""


class Learning:
    def __init__(
        self,
        model: ModelState,
        session: Session,
        callback: Any,
        log_interval: int | None,
        bar: bool,
    ) -> None:
        callback = as_callback(callback)
        callback = CallbackList([callback, ProgressBarCallback()]) if bar else callback
        self._model, self._session, self._callback = model, session, callback
        self._interval = log_interval
        self._steps = self._rollouts = self._episodes = 0

    def run(self, steps: int, settings: Callable[[], dict[str, float]], *, reset: bool) -> None:
        """`settings` gives the values of the schedules, as they stand before each update."""
        self._settings = settings
        model, bridge, callback = self._model, self._session.bridge, self._callback
        self._begin(steps, reset)
        callback.init_callback(model)
        names = {"self": model, "total_timesteps": model._total_timesteps, "env": model.env}
        callback.on_training_start(names, {})
        bridge.around = self._step
        try:
            if steps > 0:
                self._session.run(steps, self._record_update)
        except _Stopped:
            pass
        finally:
            bridge.around = bridge.take_step
        callback.on_training_end()

    def _begin(self, steps: int, reset: bool) -> None:
        model, session = self._model, self._session
        if not getattr(model.get_vec_normalize_env(), "training", True):
            log.warning(
                "VecNormalize's training=False is not honoured: learn moves the statistics."
            )
        if reset:
            model.num_timesteps = 0
            model.ep_info_buffer.clear()
            model.ep_success_buffer.clear()
            session.bridge.forget()
        if session.iteration == 0:
            session.iteration = model.num_timesteps // session.plan.batch
        model._total_timesteps = model.num_timesteps + steps

    def _step(self, actions: np.ndarray) -> Any:
        model, callback = self._model, self._callback
        if self._steps == 0:
            callback.on_rollout_start()
        result = new_obs, rewards, dones, infos = self._session.bridge.take_step(actions)
        model.num_timesteps += model.n_envs
        model._current_progress_remaining = max(
            0.0, 1.0 - model.num_timesteps / model._total_timesteps
        )
        callback.update_locals(
            {
                "actions": actions,
                "clipped_actions": actions,
                "new_obs": new_obs,
                "rewards": rewards,
                "dones": dones,
                "infos": infos,
                "n_steps": self._steps,
            }
        )
        continue_training = callback.on_step()
        if continue_training is not None and not continue_training:
            raise _Stopped
        for index in np.flatnonzero(dones).tolist() if dones.any() else ():
            self._record_episode(infos[index])
        self._steps += 1
        if self._steps == self._session.plan.agent.rollout_steps:
            self._steps, self._rollouts = 0, self._rollouts + 1
            callback.on_rollout_end()
            self._session.tune(self._settings())  # For the update that comes next.
            if model.on_policy:
                self._dump_at(self._rollouts, "time/iterations")
        return result

    def _record_episode(self, info: dict[str, Any]) -> None:
        model = self._model
        if "episode" in info:
            model.ep_info_buffer.append(info["episode"])
        if info.get("is_success") is not None:
            model.ep_success_buffer.append(info["is_success"])
        self._episodes += 1
        if not model.on_policy:
            self._dump_at(self._episodes, "time/episodes")

    def _record_update(self, report: Report) -> None:
        model, updates = self._model, int(report.metrics["updates"][0])
        model._n_updates += updates
        if updates:
            model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
            for metric, (tag, factor) in model.metric_names.items():
                model.logger.record(tag, factor * float(report.metrics[metric][0]))

    def _dump_at(self, count: int, name: str) -> None:
        if self._interval and count % self._interval == 0:
            self._model.logger.record(name, count, exclude="tensorboard")
            self._model.dump_logs()

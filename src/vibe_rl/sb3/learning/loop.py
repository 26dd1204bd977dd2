"""One call of `learn`: rollouts and updates in turn, with the callback's events between them.

It keeps `_total_timesteps` and `_current_progress_remaining` up to date on the model, where
callbacks that were written for Stable-Baselines3 read them.
"""

import operator
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from vibe_rl.runner.signals import stop_requests
from vibe_rl.sb3.common.callbacks import CallbackList, ProgressBarCallback
from vibe_rl.sb3.common.callbacks.base import as_callback, goes_on
from vibe_rl.sb3.learning.normalization import frozen_statistics
from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.learning.state import ModelState
from vibe_rl.sb3.learning.step_locals import RESULT, Locals
from vibe_rl.sb3.learning.train_log import recorded_update

_USUAL_HANDLERS = (None, signal.SIG_DFL, signal.default_int_handler)
_result_in = operator.itemgetter(*RESULT)


class _Stopped(Exception):
    """A callback returned False."""


class Learning:
    def __init__(
        self, model: ModelState, callback: Any, log_interval: int | None, bar: bool
    ) -> None:
        self._watched = callback is not None
        callback = as_callback(callback)
        callback = CallbackList([callback, ProgressBarCallback()]) if bar else callback
        self._model, self._callback, self._interval = model, callback, log_interval
        self._bridge = model._settled().bridge
        self._shield, self._locals = self._bridge.shield, Locals(model._lazy_locals())
        self._steps = self._rollouts = self._endings = 0
        self._stopped = False

    def run(self, steps: int, *, reset: bool) -> None:
        model, bridge, callback = self._model, self._bridge, self._callback
        self._begin(steps, reset)
        end = model._total_timesteps
        callback.init_callback(model)
        self._locals.update({"self": model, "total_timesteps": end, "env": model.env})
        callback.on_training_start(self._locals, {})
        bridge.around = self._step
        try:
            while model.num_timesteps < end and not self._stopped:
                self._until_a_signal(end)
        finally:
            bridge.around = bridge.take_step
        callback.on_training_end()

    def _begin(self, steps: int, reset: bool) -> None:
        model, session = self._model, self._model._settled()
        self._bridge.watch.attach()
        if reset:
            model.num_timesteps = model._episode_num = 0
            model.ep_info_buffer.clear()
            model.ep_success_buffer.clear()
            self._bridge.forget()
        if session.iteration == 0 and not session.waiting:
            session.iteration = model.num_timesteps // session.plan.batch
        model._begin_episode(None)
        model._total_timesteps = model.num_timesteps + steps
        model._current_progress_remaining = steps / max(model._total_timesteps, 1)

    def _until_a_signal(self, end: int) -> None:
        model = self._model
        with stop_requests(listen=True) as stop, suppress(_Stopped), self._shield.raised():
            if model._session.update_due:  # Rollouts that were cut short add up to a whole one.
                self._update()
            while model.num_timesteps < end and not stop.received:
                self._iterate()
        if stop.received:
            if signal.getsignal(stop.received) in _USUAL_HANDLERS:
                raise stop.error(".")
            signal.raise_signal(stop.received)  # The script's own handler decides.

    def _iterate(self) -> None:
        model, callback = self._model, self._callback
        model._session.catch_up()
        self._steps = self._endings = 0
        self._call(callback.on_rollout_start)
        session = model._settled()
        session.catch_up()
        if self._watched:
            session.refresh_masks()
        try:
            model._begin_rollout()
            session.collect(model._explored)
            while self._endings < _episodes_in_a_rollout(session):
                session.catch_up()
                session.collect(model._explored)
            self._call(callback.on_rollout_end)
            self._rollouts += 1
            if model.on_policy and self._is_due(self._rollouts):
                model.logger.record("time/iterations", self._rollouts, exclude="tensorboard")
                self._call(model.dump_logs)
            self._update(session)
        except BaseException:
            if model.on_policy:  # As in Stable-Baselines3: the next `learn` starts a new rollout.
                model._session.discard()
            raise

    def _call(self, function: Callable[[], Any]) -> None:
        self._end_if_asked()
        self._shield.expose(function)

    def _end_if_asked(self) -> None:
        """Called where every step so far has been kept."""
        self._shield.release()
        if self._stopped:
            raise _Stopped

    def _update(self, collected: Session | None = None) -> None:
        """A rollout of PPO or A2C is learned from whole, whatever `n_steps` has become since."""
        model = self._model
        steps = collected.plan.agent.rollout_steps if collected and model.on_policy else None
        session = model._settled(steps)
        while session.update_due:
            session.tune(model._current_settings())
            with frozen_statistics(model, session):
                recorded_update(model, session)

    def _step(self, actions: np.ndarray) -> Any:
        model, names, shield = self._model, self._locals, self._shield
        self._end_if_asked()
        result = self._bridge.take_step(actions)
        own = vars(model)  # Past the checks of `__setattr__`, as this runs at every step.
        own["num_timesteps"] += self._bridge.num_envs
        own["_current_progress_remaining"] = max(
            0.0, 1.0 - model.num_timesteps / model._total_timesteps
        )
        taken = actions.view()
        taken.setflags(write=False)  # The environment has acted on them.
        step = dict(zip(RESULT, result, strict=True), n_steps=self._steps)
        step["actions"] = step["clipped_actions"] = taken
        self._steps += 1
        names.update(step)
        names.in_step = True
        try:
            self._callback.update_locals(step)
            shield.expose(self._call_back)
        except BaseException as error:  # It waits until the collector has kept this step.
            shield.hold(error)
        names.in_step = False
        return _result_in(names)

    def _call_back(self) -> None:
        continue_training = self._callback.on_step()
        dones, infos = self._locals["dones"], self._locals["infos"]
        for index in np.flatnonzero(dones).tolist() if np.count_nonzero(dones) else ():
            self._endings += 1
            self._model._begin_episode(index)
            self._record_episode(infos[index])
        self._stopped = not goes_on(continue_training)

    def _record_episode(self, info: dict[str, Any]) -> None:
        model = self._model
        if "episode" in info:
            model.ep_info_buffer.append(info["episode"])
        if info.get("is_success") is not None:
            model.ep_success_buffer.append(info["is_success"])
        if not model.on_policy:
            model._episode_num += 1
            if self._is_due(model._episode_num):
                model.dump_logs()

    def _is_due(self, count: int) -> bool:
        return bool(self._interval and count % self._interval == 0)


def _episodes_in_a_rollout(session: Session) -> int:
    config = session.plan.agent.config
    return config.train_freq if getattr(config, "train_freq_unit", "") == "episode" else 0

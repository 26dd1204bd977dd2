"""Keeps the statistics that a `VecNormalize` shows the same as those in its model."""

import itertools
import logging
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env import VecNormalize
from vibe_rl.sb3.learning.session import Session
from vibe_rl.spaces.features import flat_size, pixel_max
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

_OBS, _RETURNS = "policy.normalizer", "learner.reward_scaler.moments"


class StatisticsLink:
    """A model that has seen nothing takes what the wrapper was given. Any other keeps its own."""

    _shown: list[bytes]  # The wrapper's fingerprint when the two last agreed.

    def __init__(self, session: Session, wrapper: VecNormalize) -> None:
        self.session, self.wrapper = session, wrapper
        if wrapper._was_given:
            arrays = by_name(session.state)
            self._give([path for path in (_OBS, _RETURNS) if arrays.get(f"{path}.samples") == 0])
        self._show()
        wrapper._link = weakref.ref(self)

    def push(self) -> None:
        """Give the model what the script has changed in the wrapper."""
        # Another model may have taken the wrapper over, whose statistics are then its own.
        if self.wrapper._linked() is self and self.wrapper._fingerprint() != self._shown:
            now = self.wrapper._fingerprint()
            self._give(
                [p for p, a, b in zip((_OBS, _RETURNS), now, self._shown, strict=True) if a != b]
            )
            self._shown = now

    def pull(self) -> None:
        self.push()
        if self.wrapper._linked() is self:
            self._show()

    @property
    def _reshaped(self) -> bool:
        """Whether another wrapper, further out, changes what the model sees."""
        return self.wrapper.observation_space != self.session.agent.task.observation_space

    def _give(self, paths: list[str]) -> None:
        if _OBS in paths and self._reshaped and self.session.agent.config.normalize_obs:
            log.warning(
                "The model does not take the VecNormalize's obs_rms, as a later wrapper changes "
                "the observations. Make VecNormalize the outermost wrapper."
            )
        own = {
            name: np.array(x)
            for name, x in by_name(self.session.state).items()
            if name.startswith(tuple(paths))
        }
        for path, theirs, shape, place, top in self._pairs():
            if path not in paths:
                continue
            mean, var = np.asarray(theirs.mean, float), np.asarray(theirs.var, float)
            if (
                {mean.shape, var.shape} != {shape}
                or not np.isfinite([mean, var]).all()
                or (var < 0).any()
            ):
                raise UsageError(
                    f"The VecNormalize needs finite means and variances of the shape {shape}."
                )
            own[f"{path}.mean"][place] = mean.ravel().squeeze() / top
            own[f"{path}.var"][place] = var.ravel().squeeze() / top**2
            own[f"{path}.samples"] = np.array(theirs.count, np.float32)
        self.session.take(own)

    def _show(self) -> None:
        own = by_name(self.session.state)
        for path, theirs, shape, place, top in self._pairs():
            theirs.mean = np.array(own[f"{path}.mean"], float)[place].reshape(shape) * top
            theirs.var = np.array(own[f"{path}.var"], float)[place].reshape(shape) * top**2
            theirs.count = max(float(own[f"{path}.samples"]), 1e-4)
        self._shown = self.wrapper._own = self.wrapper._fingerprint()

    def _pairs(self) -> Iterator[tuple[str, Any, tuple[int, ...], Any, float]]:
        """A path in the state, the wrapper's statistics and their shape, place and unit there."""
        state, agent, held = self.session.state, self.session.agent, self.wrapper._statistics
        if state.learner.reward_scaler is not None:
            yield _RETURNS, held["ret_rms"], (), ..., 1.0
        if state.policy.normalizer is None or self._reshaped:
            return
        flags = zip(agent.task.layout.parts, agent.channels.is_image, strict=True)
        parts = [part for part, is_image in flags if not is_image]
        ends = itertools.accumulate(flat_size(part.space) for part in parts)
        for part, end in zip(parts, ends, strict=True):
            if isinstance(part.space, Box) and len(part.path) <= 1:
                theirs = held["obs_rms"].get(part.path[0]) if part.path else held["obs_rms"]
                place = slice(end - flat_size(part.space), end)
                if theirs is not None:
                    yield _OBS, theirs, part.space.shape, place, pixel_max(part.space)

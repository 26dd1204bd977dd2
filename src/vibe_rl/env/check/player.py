"""Chooses random actions that obey the environment's masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vibe_rl.env.check.report import Report
from vibe_rl.env.check.subject import Outcome, Subject
from vibe_rl.errors import UsageError
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD, as_mask, choices, mask_in
from vibe_rl.spaces.nested_actions import amount_size, decoder_for, member

_OBS, _INFO, _METHOD = f"obs[{MASK_KEY!r}]", f"info[{MASK_KEY!r}]", f"{MASK_METHOD}()"


class Masks:
    """Reads masks from the observation, the info or the method: the first that has one."""

    def __init__(self, subject: Subject, report: Report) -> None:
        self._subject, self._report = subject, report
        self._size = sum(choices(subject.action_space))
        self._started = False
        self.source: str | None = None

    def read(self, outcome: Outcome, *, after_reset: bool) -> np.ndarray | None:
        """The mask for the next action, or None if there is no usable one."""
        if self.source is None and self._size:
            offered = {
                _OBS: _holds_mask(outcome.obs),
                _INFO: _holds_mask(outcome.info),
                _METHOD: self._subject.has_mask_method,
            }
            self.source = next((name for name in offered if offered[name]), None)
            if self.source == _INFO and self._started:
                self._report_missing(after_reset=True)
        self._started = True
        if self.source is None:
            return None
        if self.source == _METHOD:
            value = self._subject.action_masks()
        else:
            holder = outcome.obs if self.source == _OBS else outcome.info
            if not _holds_mask(holder):
                if self.source == _INFO:  # A key that an observation lacks is reported already.
                    self._report_missing(after_reset=after_reset)
                return None
            space = self._subject.observation_space if self.source == _OBS else None
            value = mask_in(holder, space, self._size)
        try:
            return as_mask(value, self._subject.action_space, self._size)
        except UsageError as error:
            self._report.error("mask", f"{self.source} is unusable. {error}")
            return None

    def _report_missing(self, *, after_reset: bool) -> None:
        if after_reset:
            problem = f"comes from step but not from reset. {self._subject.reset_mask_fix}"
        else:
            problem = "is missing. Return it from every step."
        self._report.error(("mask", after_reset), f"{_INFO} {problem}")


class RandomActions:
    """Draws members of an action space, in the form in which training would send them."""

    def __init__(self, space: Any) -> None:
        self._space = space
        self._decode = decoder_for(space)
        self._choices = np.array(choices(space), int)
        self._rng = np.random.default_rng(0)

    def __call__(self, mask: np.ndarray | None) -> Any:
        if mask is None:
            action = self._rng.integers(self._choices)
        else:
            entries = np.split(mask, np.cumsum(self._choices)[:-1])
            action = np.array([self._pick(allowed) for allowed in entries])
        if amounts := amount_size(self._space):
            # `space.sample` would overflow where the largest float stands for "no bound".
            action = np.concatenate([action, self._rng.uniform(-1, 1, amounts)])
        return member(self._decode(action[None]), 0)

    def _pick(self, allowed: np.ndarray) -> int:
        return int(self._rng.choice(np.flatnonzero(allowed) if allowed.any() else len(allowed)))


def _holds_mask(holder: Any) -> bool:
    return isinstance(holder, Mapping) and MASK_KEY in holder

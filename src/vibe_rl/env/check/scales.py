"""Reports the observations and rewards that are valid, but that an agent cannot compute with."""

import contextlib
import functools
import operator
from typing import Any

import numpy as np

from vibe_rl.env.check.report import Report
from vibe_rl.env.check.subject import Outcome
from vibe_rl.env.check.values import as_numbers
from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import leaves
from vibe_rl.spaces.precision import LARGE_REWARD, NEARLY_HUGE, Spread, at_risk


class Scales:
    def __init__(self, observation_space: Any, report: Report) -> None:
        self._report, self._reward = report, 0.0
        self._spreads: list[Spread] = []
        with contextlib.suppress(UsageError):  # The check of the spaces has reported it.
            parts = leaves(observation_space)
            self._spreads = [Spread(part) for part in parts if at_risk(part.space)]

    def add(self, outcome: Outcome) -> None:
        """Whatever is missing or misshapen has been reported, and is passed over."""
        for spread in self._spreads:
            with contextlib.suppress(LookupError, TypeError):
                value = functools.reduce(operator.getitem, spread.part.path, outcome.obs)
                array = as_numbers(value)
                if array is not None and array.shape == spread.part.space.shape:
                    spread.add(array.astype(float) if array.dtype == bool else array)
        if (reward := as_numbers(outcome.reward)) is not None and np.isfinite(reward).all():
            self._reward = max(self._reward, float(np.abs(reward.astype(float)).max(initial=0)))

    def summarise(self) -> None:
        report = self._report
        report.place = ""
        for spread in self._spreads:
            for kind, message in spread.problems():
                report.add("warning", (spread.part.name, kind), message)
        if self._reward > LARGE_REWARD:
            limit = "for a network to learn from, unless it is normalised"
            if self._reward > NEARLY_HUGE:
                limit = "to compute with in float32"
            report.add(
                "warning",
                "large reward",
                f"A reward reaches {self._reward:.3g}, which is too large {limit}. "
                "Scale the rewards down, to about 1.",
            )

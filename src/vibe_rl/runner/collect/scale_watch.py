"""Warns of observations and rewards whose size keeps an agent from learning."""

import logging
from typing import Any

import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.runner.report import Report
from vibe_rl.spaces.layout import unpacked
from vibe_rl.spaces.precision import ENOUGH_STEPS, LARGE_REWARD, NEARLY_HUGE, Spread, at_risk
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")

_STEPS_BETWEEN_LOOKS = 1_000  # After the first few, so that looking costs next to nothing.


class ScaleWatch:
    """Each warning is given once. None stops a run, as the agent may not need that entry."""

    def __init__(self, agent: Agent) -> None:
        self._agent, layout = agent, agent.task.layout
        neural = isinstance(agent, NeuralAgent)
        self.spreads = {
            place: Spread(part)
            for place, part in enumerate(layout.parts)
            # Only a network is sure to turn whole numbers into floats.
            if at_risk(part.space) and (neural or layout.dtypes[place].kind == "f")
        }
        self._watches_rewards = neural and not agent.scales_rewards
        self._latest: list[PyTree] = []
        self._steps = self._next_look = 0
        self._said: set[tuple[int, str]] = set()

    def see(self, obs: PyTree, steps: int) -> None:
        """Take packed observations of so many steps, in the environment's own dtypes."""
        self._latest = [obs]
        self._steps += steps
        if self._steps < self._next_look:
            return
        parts, enough = unpacked(obs).parts, self._steps >= ENOUGH_STEPS
        self._next_look = self._steps + _STEPS_BETWEEN_LOOKS * enough
        for place, spread in self.spreads.items():
            spread.add(parts[place])
            for kind, message in spread.problems() if enough else ():
                if (place, kind) not in self._said:
                    self._said.add((place, kind))
                    log.warning("%s", message)

    def reviewed(self, report: Report, obs: PyTree, open_returns: Any) -> Report:
        """The report of a chunk, with the values that it ended on."""
        if self._watches_rewards and len(report.episode_steps):
            totals, lengths = report.episodes["episode_return"], report.episodes["episode_length"]
            if LARGE_REWARD < (reward := float(np.abs(totals / lengths).max())) < np.inf:
                self._watches_rewards = False
                log.warning("%s", _large_rewards(reward, self._agent))
        return report._replace(observations=[obs, *self._latest], open_returns=open_returns)


def _large_rewards(size: float, agent: Agent) -> str:
    can_normalize = hasattr(agent.config, "normalize_reward") and size < NEARLY_HUGE
    other = ", or normalise them (algo.normalize_reward)" * can_normalize
    return (
        f"Rewards of about {size:.0e} a step are too large for a network to learn from. "
        f"Scale them down in the environment, to about 1{other}."
    )

"""Tabular Q-learning (Watkins and Dayan 1992)."""

import dataclasses
from typing import ClassVar

import jax

from vibe_rl.algorithms.common.tabular import EpsilonConfig, Step, Table, TabularAgent
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.distributions import masked
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.types import Clock

__all__ = ["QLearningConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QLearningConfig(EpsilonConfig):
    """Q-learning's hyperparameters."""

    lr: float = option(0.1, "How far a value moves towards its target", at_least=0, at_most=1)
    lr_schedule: Decay = option("constant", "How lr falls to 0 over the budget")
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    initial_value: float = option(0.0, "Every value at the start; a high one drives exploration")


class QLearning(TabularAgent):
    config: QLearningConfig
    gauges: ClassVar[tuple[str, ...]] = ("epsilon",)

    @property
    def initial_value(self) -> float:
        return self.config.initial_value

    def learn(
        self, table: Table, step: Step, visits: jax.Array, clock: Clock
    ) -> tuple[jax.Array, jax.Array]:
        config = self.config
        next_value = masked(table.values[step.next_row], step.next_mask).max()
        target = td_target(step.reward, next_value, step.terminated, config.gamma)
        return target, decayed(config.lr, config.lr_schedule, clock.progress)

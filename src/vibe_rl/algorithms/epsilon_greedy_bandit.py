"""An epsilon-greedy contextual bandit. It learns each action's immediate reward in each context."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.tabular import EpsilonConfig, Step, Table, TabularAgent
from vibe_rl.options import option
from vibe_rl.types import Clock

__all__ = ["EpsilonGreedyBanditConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedyBanditConfig(EpsilonConfig):
    """The epsilon-greedy bandit's hyperparameters."""

    min_lr: float = option(
        0.0, "Least weight of a new reward; with 0, values are plain means", at_least=0, at_most=1
    )


class EpsilonGreedyBandit(TabularAgent):
    config: EpsilonGreedyBanditConfig
    gauges: ClassVar[tuple[str, ...]] = ("epsilon",)

    def learn(
        self, table: Table, step: Step, visits: jax.Array, clock: Clock
    ) -> tuple[jax.Array, jax.Array]:
        return step.reward, jnp.maximum(1.0 / visits, self.config.min_lr)

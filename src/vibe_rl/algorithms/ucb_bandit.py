"""A contextual bandit that explores by upper confidence bounds (UCB1, Auer et al. 2002)."""

import dataclasses

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.tabular import Step, Table, TabularAgent, TabularConfig
from vibe_rl.options import option
from vibe_rl.types import Clock

__all__ = ["UCBBanditConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UCBBanditConfig(TabularConfig):
    """The UCB bandit's hyperparameters."""

    confidence: float = option(
        2.0, "c in the bonus sqrt(c ln N / n); 2 suits rewards within a range of 1", at_least=0
    )


class UCBBandit(TabularAgent):
    config: UCBBanditConfig

    def preferences(self, values: jax.Array, visits: jax.Array) -> jax.Array:
        """N counts the context's visits, and n the action's. An untried action comes first."""
        counts = visits.astype(jnp.float32)
        total = jnp.maximum(counts.sum(axis=1, keepdims=True), 1.0)
        bonus = jnp.sqrt(self.config.confidence * jnp.log(total) / jnp.maximum(counts, 1.0))
        return jnp.where(visits == 0, jnp.inf, values + bonus)

    def learn(
        self, table: Table, step: Step, visits: jax.Array, clock: Clock
    ) -> tuple[jax.Array, jax.Array]:
        return step.reward, 1.0 / visits

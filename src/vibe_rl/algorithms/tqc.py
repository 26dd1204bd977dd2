"""Truncated quantile critics (Kuznetsov et al. 2020): SAC whose critics learn distributions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from vibe_rl.accel.quantiles import lowest
from vibe_rl.algorithms.common.off_policy import ReplayBatch
from vibe_rl.algorithms.losses import quantile_loss, td_target
from vibe_rl.algorithms.sac import SAC, SACConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import option
from vibe_rl.types import Cost, Metrics, PyTree

__all__ = ["TQC", "TQCConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TQCConfig(SACConfig):
    """TQC's hyperparameters."""

    n_quantiles: int = option(25, "Quantiles of each critic", at_least=1, at_most=1000)
    top_quantiles_to_drop: int = option(
        2, "Highest quantiles that a target leaves out, for each critic", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top_quantiles_to_drop >= self.n_quantiles:
            raise UsageError(
                f"algo.top_quantiles_to_drop is {self.top_quantiles_to_drop}, which leaves none of "
                f"algo.n_quantiles, {self.n_quantiles}. Lower it."
            )


class TQC(SAC):
    """SAC that curbs overestimates by dropping the highest quantiles from each target."""

    config: TQCConfig

    @property
    def atoms(self) -> int:
        return self.config.n_quantiles

    def q_values(self, critics: PyTree, inputs: Any, action: jax.Array) -> jax.Array:
        return jnp.stack([x.mean(axis=1) for x in self.critic_outputs(critics, inputs, action)])

    def targets(
        self,
        actor: PyTree,
        target_critics: PyTree,
        batch: ReplayBatch,
        alpha: jax.Array,
        noise: jax.Array,
    ) -> jax.Array:
        """Samples [B, K] of the soft return, from the K lowest quantiles of all the critics."""
        action, log_prob = self.distribution(actor, batch.next_inputs).with_log_prob(noise)
        pooled = jnp.hstack(self.critic_outputs(target_critics, batch.next_inputs, action))
        kept = lowest(pooled, self.n_critics * (self.atoms - self.config.top_quantiles_to_drop))
        soft = kept - alpha * log_prob[:, None]
        reward, terminated = batch.reward[:, None], batch.terminated[:, None]
        return td_target(reward, soft, terminated, batch.discount[:, None])

    def critic_loss(
        self, critics: PyTree, batch: ReplayBatch, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The quantile Huber loss, as a mean over critics, quantiles and targets, and metrics."""
        quantiles = self.critic_outputs(critics, batch.inputs, batch.action)
        losses = jnp.stack([quantile_loss(own, targets, 1.0) for own in quantiles])
        q = jnp.stack([own.mean(axis=1) for own in quantiles])
        errors = jnp.abs(q - targets.mean(axis=1)[None]).mean(axis=0)
        return batch.mean(losses) / self.atoms, {"q_mean": q, "td_error": errors}

    def actor_loss(
        self, actor: PyTree, batch: ReplayBatch, critics: PyTree, alpha: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """As SAC's, but with the mean of all quantiles: the targets are cautious already."""
        action, log_prob = self.distribution(actor, batch.inputs).with_log_prob(noise)
        q = self.q_values(critics, batch.inputs, action).mean(axis=0)
        return jnp.mean(alpha * log_prob - q), {"entropy": -log_prob.mean()}

    @property
    def update_cost(self) -> Cost | None:
        cost = super().update_cost  # The loss compares every quantile with every target.
        return cost and cost._replace(width=max(cost.width, self.n_critics * self.atoms**2))

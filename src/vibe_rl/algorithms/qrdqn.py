"""Quantile regression DQN (Dabney et al. 2018): DQN that learns each return's distribution."""

import dataclasses

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.off_policy import (
    ReplayBatch,
)
from vibe_rl.algorithms.dqn import DQN, DQNConfig
from vibe_rl.algorithms.losses import quantile_loss, td_target
from vibe_rl.nn.distributions import pick
from vibe_rl.nn.encoders import Inputs
from vibe_rl.options import option
from vibe_rl.types import Cost, Metrics, PyTree

__all__ = ["QRDQN", "QRDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QRDQNConfig(DQNConfig):
    """QR-DQN's hyperparameters."""

    huber_delta: float | None = option(
        1.0, "Errors below this are squared; with none, the quantiles are exact", above=0
    )
    n_quantiles: int = option(32, "Quantiles of each action's return", at_least=1, at_most=1000)


class QRDQN(DQN):
    """DQN whose network gives `n_quantiles` quantiles of each action's return."""

    config: QRDQNConfig

    @property
    def atoms(self) -> int:
        return self.config.n_quantiles

    def quantiles(self, network: PyTree, inputs: Inputs) -> jax.Array:
        """The quantiles of each action's return, [B, actions, n_quantiles]."""
        outputs = network(inputs)
        return outputs.reshape(len(outputs), -1, self.atoms)

    def q_values(self, network: PyTree, inputs: Inputs) -> jax.Array:
        return self.quantiles(network, inputs).mean(axis=2)

    def targets(self, network: PyTree, target_network: PyTree, batch: ReplayBatch) -> jax.Array:
        """Samples [B, n_quantiles] of the return that each of the batch's actions should have."""
        next_action = self.next_action(network, target_network, batch)
        next_values = pick(self.quantiles(target_network, batch.next_inputs), next_action)
        reward, terminated = batch.reward[:, None], batch.terminated[:, None]
        return td_target(reward, next_values, terminated, batch.discount[:, None])

    def loss(
        self, network: PyTree, batch: ReplayBatch, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        quantiles = pick(self.quantiles(network, batch.inputs), batch.action)
        loss = quantile_loss(quantiles, targets, self.config.huber_delta)
        q = quantiles.mean(axis=1)
        return batch.mean(loss), {"q_mean": q, "td_error": jnp.abs(q - targets.mean(axis=1))}

    @property
    def update_cost(self) -> Cost | None:
        cost = super().update_cost  # The loss compares every quantile with every target.
        return cost and cost._replace(width=max(cost.width, self.atoms**2))

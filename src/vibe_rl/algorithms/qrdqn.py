"""Quantile regression DQN (Dabney et al. 2018): DQN that learns each return's distribution."""

import dataclasses

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.off_policy import Batch
from vibe_rl.algorithms.dqn import DQN, DQNConfig
from vibe_rl.algorithms.losses import quantile_loss, td_target
from vibe_rl.options import option

__all__ = ["QRDQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QRDQNConfig(DQNConfig):
    """QR-DQN's hyperparameters."""

    huber_delta: float | None = option(
        1.0, "Errors below this are squared; with none, the quantiles are exact", above=0
    )
    n_quantiles: int = option(32, "Quantiles of each action's return", at_least=1, at_most=1000)


class QRDQN(DQN):
    config: QRDQNConfig

    @property
    def atoms(self) -> int:
        return self.config.n_quantiles

    def q_values(self, outputs: jax.Array) -> jax.Array:
        return outputs.reshape(len(outputs), -1, self.atoms).mean(axis=2)

    def errors(
        self, outputs: jax.Array, next_outputs: jax.Array, next_action: jax.Array, batch: Batch
    ) -> jax.Array:
        reward, terminated = batch.reward[:, None], batch.terminated[:, None]
        later = self._quantiles(next_outputs, next_action)
        wanted = td_target(reward, later, terminated, jnp.reshape(batch.discount, (-1, 1)))
        estimates = self._quantiles(outputs, batch.action)
        return quantile_loss(estimates, wanted, self.config.huber_delta)

    def _quantiles(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        """[B, n_quantiles] of one action each."""
        outputs = outputs.reshape(len(outputs), -1, self.atoms)
        chosen = action[:, None, None] == jnp.arange(outputs.shape[1])[None, :, None]
        return jnp.where(chosen, outputs, 0.0).sum(axis=1)

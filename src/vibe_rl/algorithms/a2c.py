"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.on_policy import ActorCritic, OnPolicyAgent, OnPolicyConfig, Samples
from vibe_rl.algorithms.losses import value_loss
from vibe_rl.nn.optimizer import adam, optimizer_step, rmsprop
from vibe_rl.options import option
from vibe_rl.types import Clock, Metrics, PyTree

__all__ = ["A2CConfig"]

_METRICS = ("total_loss", "actor_loss", "critic_loss", "entropy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(OnPolicyConfig):
    """A2C's hyperparameters."""

    optimizer: Literal["rmsprop", "adam"] = option("rmsprop", "The optimiser")
    lr: float = option(7e-4, "Its learning rate", at_least=0)
    gae_lambda: float = option(1.0, "Lambda of the advantage estimate", at_least=0, at_most=1)
    ent_coef: float = option(0.0, "Weight of the entropy bonus", at_least=0)
    n_steps: int = option(5, "Steps of each environment in a rollout", at_least=1)
    normalize_advantage: bool = option(False, "Standardise advantages in each rollout")


class A2C(OnPolicyAgent):
    config: A2CConfig

    @property
    def rule(self) -> optax.GradientTransformation:
        return rmsprop() if self.config.optimizer == "rmsprop" else adam(eps=1e-5)

    def learn(
        self,
        network: ActorCritic,
        optimizer: PyTree,
        samples: Samples,
        lr: jax.Array,
        key: jax.Array,
        clock: Clock,
    ) -> tuple[ActorCritic, PyTree, Metrics]:
        grads, values = jax.grad(self.loss, has_aux=True)(network, self.minibatch(samples, None))
        network, optimizer = optimizer_step(
            self.rule, network, grads, optimizer, lr=lr, max_grad_norm=self.config.max_grad_norm
        )
        metrics = dict(zip(_METRICS, values, strict=True))
        return network, optimizer, {**metrics, "updates": jnp.int32(1)}

    def loss(self, network: ActorCritic, batch: Samples) -> tuple[jax.Array, jax.Array]:
        """The total loss, and the values of `_METRICS`."""
        distribution, value = self.evaluate(network, batch)
        actor = -self.advantages(batch) * distribution.log_prob(batch.action)
        critic = value_loss(value, batch.value, batch.value + batch.advantage, None)
        entropy = distribution.entropy()
        total = actor + self.config.vf_coef * critic - self.config.ent_coef * entropy
        return total.mean(), jnp.stack([total, actor, critic, entropy]).mean(axis=1)

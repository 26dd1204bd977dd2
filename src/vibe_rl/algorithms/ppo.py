"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms import losses
from vibe_rl.algorithms.common.minibatches import minibatch_indices
from vibe_rl.algorithms.common.on_policy import ActorCritic, OnPolicyAgent, OnPolicyConfig, Samples
from vibe_rl.errors import UsageError
from vibe_rl.nn.optimizer import adam, optimizer_step
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.types import Clock, Metrics, PyTree

__all__ = ["PPOConfig"]

_METRICS = (
    "total_loss",
    "actor_loss",
    "critic_loss",
    "entropy",
    "approx_kl",
    "old_approx_kl",
    "clip_fraction",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    """PPO's hyperparameters."""

    lr: float = option(2.5e-4, "Adam's learning rate", at_least=0)
    gae_lambda: float = option(0.95, "Lambda of the advantage estimate", at_least=0, at_most=1)
    clip_eps: float = option(0.2, "How far the probability ratio may move from 1", above=0)
    clip_schedule: Decay = option("constant", "With linear, clip_eps falls to 0 over the budget")
    clip_vf: float | None = option(None, "How far a value may move in one update", above=0)
    target_kl: float | None = option(
        None, "End an update at a minibatch whose approx_kl is above 1.5 times this", above=0
    )
    ent_coef: float = option(0.01, "Weight of the entropy bonus", at_least=0)
    n_steps: int = option(128, "Steps of each environment in a rollout", at_least=1)
    n_minibatches: int = option(4, "Minibatches in an epoch", at_least=1)
    n_epochs: int = option(4, "Passes over each rollout", at_least=1, at_most=10_000)
    normalize_advantage: bool = option(True, "Standardise advantages in each minibatch")


class _Descent(NamedTuple):
    network: ActorCritic
    optimizer: PyTree
    steps: jax.Array
    totals: jax.Array  # The sum of each of `_METRICS` over the steps.
    stopped: jax.Array


class PPO(OnPolicyAgent):
    config: PPOConfig

    @property
    def rule(self) -> optax.GradientTransformation:
        return adam(eps=1e-5)

    def check(self) -> None:
        if self.config.n_minibatches > self.min_budget:
            raise UsageError(
                f"algo.n_minibatches is {self.config.n_minibatches}, but a rollout holds only "
                f"{self.min_budget} steps. Lower it, or raise algo.n_steps or algo.num_envs."
            )

    def learn(
        self,
        network: ActorCritic,
        optimizer: PyTree,
        samples: Samples,
        lr: jax.Array,
        key: jax.Array,
        clock: Clock,
    ) -> tuple[ActorCritic, PyTree, Metrics]:
        config = self.config
        clip = decayed(config.clip_eps, config.clip_schedule, clock.progress)
        minibatches = min(config.n_minibatches, self.units)  # A sequence is never split.
        order = minibatch_indices(key, self.units, minibatches, config.n_epochs)

        def descend(old: _Descent) -> _Descent:
            batch = self.minibatch(samples, order[old.steps] if minibatches > 1 else None)
            grads, metrics = jax.grad(self.loss, has_aux=True)(old.network, batch, clip)
            network, optimizer = optimizer_step(
                self.rule, old.network, grads, old.optimizer,
                lr=lr, max_grad_norm=config.max_grad_norm,
            )  # fmt: skip
            new = _Descent(network, optimizer, old.steps + 1, old.totals + metrics, old.stopped)
            if config.target_kl is None:
                return new
            # The first minibatch meets the policy that collected it: its KL is rounding error.
            stop = (metrics[_METRICS.index("approx_kl")] > 1.5 * config.target_kl) & (old.steps > 0)
            kept = old._replace(stopped=stop)
            return jax.tree.map(lambda a, b: jnp.where(stop, a, b), kept, new)

        totals = jnp.zeros(len(_METRICS), jnp.float32)
        start = _Descent(network, optimizer, jnp.int32(0), totals, jnp.bool(False))
        if config.target_kl is None:  # A GPU runs a loop of known length without asking the host.
            end = jax.lax.fori_loop(0, len(order), lambda _, old: descend(old), start)
        else:
            end = jax.lax.while_loop(lambda d: (d.steps < len(order)) & ~d.stopped, descend, start)
        metrics = dict(zip(_METRICS, end.totals / end.steps, strict=True))
        metrics["explained_variance"] = losses.explained_variance(
            samples.value, samples.value + samples.advantage
        )
        return end.network, end.optimizer, {**metrics, "updates": end.steps}

    def loss(
        self, network: ActorCritic, batch: Samples, clip: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The total loss, and the values of `_METRICS`."""
        config = self.config
        distribution, value = self.evaluate(network, batch)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        actor = losses.clipped_policy_loss(ratio, self.advantages(batch), clip)
        critic = losses.value_loss(
            value, batch.value, batch.value + batch.advantage, config.clip_vf
        )
        entropy = distribution.entropy()
        total = actor + config.vf_coef * critic - config.ent_coef * entropy
        approx_kl = ratio - 1.0 - log_ratio
        clipped = jnp.abs(ratio - 1.0) > clip
        metrics = jnp.stack([total, actor, critic, entropy, approx_kl, -log_ratio, clipped])
        return total.mean(), metrics.mean(axis=1)

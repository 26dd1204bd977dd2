"""Soft actor-critic with twin critics and a tuned temperature (Haarnoja et al. 2018)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

from vibe_rl.algorithms.common.off_policy import Batch, OffPolicy, OffPolicyAgent, OffPolicyConfig
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.distributions import Gaussian, squash
from vibe_rl.nn.encoders import Encoded, Inputs, with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.nn.optimizer import adam_init, adam_step
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.spaces.actions import action_size, bounded
from vibe_rl.types import AgentState, Clock, Metrics, PyTree

__all__ = ["SACConfig"]

_LOG_STD_RANGE = (-20.0, 2.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(OffPolicyConfig):
    """SAC's hyperparameters. The bounds of the actions come from the action space."""

    hidden_sizes: tuple[int, ...] = option((256, 256), "Widths of the hidden layers", at_least=1)
    actor_lr: float = option(3e-4, "The actor's learning rate", at_least=0)
    critic_lr: float = option(3e-4, "The critics' learning rate", at_least=0)
    alpha_lr: float = option(3e-4, "The temperature's learning rate", at_least=0)
    lr_schedule: Decay = option("constant", "With linear, all three fall to 0 over the budget")
    batch_size: int = option(256, "Transitions in a gradient step", at_least=1)
    tau: float = option(0.005, "How far the targets move in a gradient step", above=0, at_most=1)
    init_alpha: float = option(1.0, "First temperature", above=0)
    autotune_alpha: bool = option(True, "Tune the temperature towards target_entropy")
    target_entropy: float | None = option(None, "With none, minus the number of action entries")


class SACTraining(NamedTuple):
    critics: PyTree  # A pair of MLPs, behind one encoder if the actor has one.
    targets: PyTree
    log_alpha: jax.Array
    actor_optimizer: PyTree
    critic_optimizer: PyTree
    alpha_optimizer: PyTree


def _gaussian(actor: PyTree, inputs: Inputs) -> Gaussian:
    mean, log_std = jnp.split(actor(inputs), 2, axis=1)
    return Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))


def _q_values(critics: PyTree, inputs: Inputs, action: jax.Array) -> jax.Array:
    """[2, B]"""
    if isinstance(critics, Encoded):
        critics, inputs = critics.head, critics.encoder(inputs)  # type: ignore[arg-type]
    x = jnp.concatenate([inputs, action], axis=1)  # type: ignore[list-item]
    return jnp.stack([critic(x)[:, 0] for critic in critics])


class SAC(OffPolicyAgent):
    config: SACConfig
    losses: ClassVar[tuple[str, ...]] = ("actor_loss", "critic_loss", "entropy", "q_mean")
    gauges: ClassVar[tuple[str, ...]] = ("alpha",)
    actions: ClassVar[str] = "bounded Box"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Box) and bool(bounded(action_space).all())

    def init_networks(self, key: jax.Array) -> tuple[PyTree, SACTraining]:
        hidden, activation = self.config.hidden_sizes, self.config.activation
        inputs, actions = self.encoded_size, action_size(self.task.action_space)
        actor_key, *keys = jax.random.split(key, 3)
        actor = uniform_mlp([inputs, *hidden, 2 * actions], activation, key=actor_key)
        one, two = (uniform_mlp([inputs + actions, *hidden, 1], activation, key=k) for k in keys)
        actor = with_encoder(self.new_encoder(actor_key), actor)
        critics = with_encoder(self.new_encoder(keys[0]), (one, two))
        log_alpha = jnp.log(jnp.asarray(self.config.init_alpha, jnp.float32))
        optimizers = adam_init(actor), adam_init(critics), adam_init(log_alpha)
        return actor, SACTraining(critics, jax.tree.map(jnp.copy, critics), log_alpha, *optimizers)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, action_size(self.task.action_space)), jnp.float32)

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        gaussian = _gaussian(policy.network, self.inputs(policy.normalizer, obs))
        if noise is None:
            return jnp.tanh(gaussian.mode()), None
        # Epsilon is 1 in the warm-up and 0 after it. The normal's own CDF makes the noise uniform.
        uniform = jax.lax.erf(noise * 0.5**0.5)
        return jnp.where(policy.epsilon > 0, uniform, jnp.tanh(gaussian.sample(noise))), None

    def learn(
        self,
        network: PyTree,
        training: SACTraining,
        batch: Batch,
        key: jax.Array,
        clock: Clock,
        starts_burst: jax.Array,
    ) -> tuple[PyTree, SACTraining, jax.Array]:
        config, alpha = self.config, jnp.exp(training.log_alpha)
        share = decayed(1.0, config.lr_schedule, clock.progress)
        noise, next_noise = jax.random.normal(key, (2, *batch.action.shape), jnp.float32)

        next_action, next_log_prob = squash(_gaussian(network, batch.next_inputs), next_noise)
        next_q = _q_values(training.targets, batch.next_inputs, next_action).min(axis=0)
        next_value = next_q - alpha * next_log_prob
        wanted = td_target(batch.reward, next_value, batch.terminated, batch.discount)

        def critic_loss(critics: PyTree) -> tuple[jax.Array, jax.Array]:
            q = _q_values(critics, batch.inputs, batch.action)
            return jnp.mean((q - wanted[None]) ** 2), q.mean()

        (critic, q_mean), grads = jax.value_and_grad(critic_loss, has_aux=True)(training.critics)
        critics, critic_optimizer = adam_step(
            training.critics, grads, training.critic_optimizer, lr=share * config.critic_lr
        )

        def actor_loss(actor: PyTree) -> tuple[jax.Array, jax.Array]:
            action, log_prob = squash(_gaussian(actor, batch.inputs), noise)
            q = _q_values(critics, batch.inputs, action).min(axis=0)
            return jnp.mean(alpha * log_prob - q), -log_prob.mean()

        (actor, entropy), grads = jax.value_and_grad(actor_loss, has_aux=True)(network)
        network, actor_optimizer = adam_step(
            network, grads, training.actor_optimizer, lr=share * config.actor_lr
        )

        log_alpha, alpha_optimizer = training.log_alpha, training.alpha_optimizer
        if config.autotune_alpha:
            goal = -noise.shape[1] if config.target_entropy is None else config.target_entropy
            # The gradient of log_alpha * (entropy - goal): too little entropy raises alpha.
            log_alpha, alpha_optimizer = adam_step(
                log_alpha, entropy - goal, alpha_optimizer, lr=share * config.alpha_lr
            )

        targets = optax.incremental_update(critics, training.targets, config.tau)
        optimizers = actor_optimizer, critic_optimizer, alpha_optimizer
        training = SACTraining(critics, targets, log_alpha, *optimizers)
        return network, training, jnp.stack([actor, critic, entropy, q_mean])

    def read_gauges(self, state: AgentState) -> Metrics:
        return {"alpha": jnp.exp(state.learner.training.log_alpha)}

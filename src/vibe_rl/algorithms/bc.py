"""Behaviour cloning (Pomerleau 1991): the policy under which the logged actions are likeliest."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent, ActorCriticConfig, OnPolicy
from vibe_rl.algorithms.common.mask_model import fit_masks
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer
from vibe_rl.nn.actor_critic import ActorCritic, make_actor_critic
from vibe_rl.nn.encoders import Inputs
from vibe_rl.options import option
from vibe_rl.schedule import decayed
from vibe_rl.spaces.masks import choices
from vibe_rl.trees import merge_time
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition

__all__ = ["BC", "BCConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(ActorCriticConfig):
    """The hyperparameters of behaviour cloning."""

    lr: float = option(1e-3, "The learning rate", at_least=0)
    batch_size: int = option(256, "Logged steps in a gradient step", at_least=1)
    held_out: float = option(
        0.1, "Share of the data set that is only tested on", at_least=0, at_most=0.9
    )
    min_log_std: float = option(
        -1.5, "Lowest log deviation of Box actions", at_least=-20, at_most=5
    )


class BC(ActorCriticAgent):
    """Imitates logged actions. It has PPO's network, so that PPO or A2C can go on from it."""

    config: BCConfig
    offline: ClassVar[bool] = True

    @property
    def rollout_steps(self) -> int:
        return self.config.batch_size

    @property
    def held_out(self) -> float:
        return self.config.held_out

    def make_network(self, key: jax.Array) -> ActorCritic:
        """An actor, and a critic that is never trained here."""
        config = self.config
        return make_actor_critic(
            [self.head_inputs, *config.hidden_sizes],
            self.num_outputs,
            config.activation,
            shared=config.shared_backbone,
            critic_sizes=config.critic_layers,
            candidates=self.candidates,
            key=key,
        )

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser, for the learning rate that the schedule gives now."""
        return self.configured_optimizer(lr, max_grad_norm=self.config.max_grad_norm)

    def init(self, key: jax.Array) -> AgentState:
        network = self.completed(self.make_network(key), key)
        opt_state = init_optimizer(self.optimizer(self.config.lr), network)
        return self.with_mask_model(self.initial_state(network, opt_state), key)

    def loss(
        self, network: ActorCritic, inputs: Inputs, mask: jax.Array | None, action: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The mean of -log pi(a | s), and how near the greedy action is to the logged one."""
        distribution = self._distribution(network, network(inputs)[0], mask)
        error = (distribution.mode() - action).reshape(len(action), -1)
        count, metrics = len(choices(self.task.action_space)), {}
        if count:
            metrics["accuracy"] = (error[:, :count] == 0).all(axis=1).mean()
        if count < error.shape[1]:
            metrics["squared_error"] = jnp.square(error[:, count:]).mean()
        return -distribution.log_prob(action).mean(), metrics

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, (policy, learner), steps = self.config, state, merge_time(rollout)
        normalizer = self.observe(policy.normalizer, steps.obs)
        inputs, mask = self.inputs(normalizer, steps.obs), self.action_mask(steps.obs)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        network, opt_state, loss, metrics = gradient_step(
            self.optimizer(lr),
            learner.optimizer,
            self.loss,
            policy.network,
            inputs,
            mask,
            steps.action,
            key=key,
        )
        if network.log_std is not None:  # A teacher without noise would leave none to explore by.
            network = network._replace(log_std=jnp.maximum(network.log_std, config.min_log_std))
        policy = policy._replace(network=network, normalizer=normalizer)
        state = AgentState(policy, learner._replace(optimizer=opt_state))
        if policy.mask_model is not None and mask is not None:
            state = fit_masks(state, inputs, mask)
        return state, {"loss": loss, **jax.tree.map(jnp.mean, metrics), "lr": lr}

    def validate(self, policy: OnPolicy, rollout: Transition) -> Metrics:
        steps = merge_time(rollout)
        inputs, mask = self.inputs(policy.normalizer, steps.obs), self.action_mask(steps.obs)
        loss, metrics = self.loss(policy.network, inputs, mask, steps.action)
        return {"loss": loss, **jax.tree.map(jnp.mean, metrics)}

    def policy_outputs(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        return super().policy_outputs(policy, memory, obs)._replace(value=None)

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(
            self.config.batch_size, lambda key: self.completed(self.make_network(key), key)
        )

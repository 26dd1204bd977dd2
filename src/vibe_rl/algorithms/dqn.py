"""Deep Q-learning (Mnih et al. 2015) with double targets, for Discrete actions."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Discrete

from vibe_rl.accel.loops import where_due
from vibe_rl.algorithms.common import candidates
from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.off_policy import (
    MAX_COUNT,
    OffPolicy,
    OffPolicyAgent,
    OffPolicyConfig,
    ReplayBatch,
)
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.algorithms.common.values import epsilon_greedy_action, epsilon_greedy_outputs
from vibe_rl.algorithms.losses import td_target
from vibe_rl.nn.candidates import CandidateScorer
from vibe_rl.nn.distributions import best, pick
from vibe_rl.nn.dueling import make_dueling
from vibe_rl.nn.encoders import Inputs, with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.options import option
from vibe_rl.schedule import decayed, linear_schedule
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition

__all__ = ["DQN", "DQNConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    """DQN's hyperparameters."""

    hidden_sizes: tuple[int, ...] = option((128, 128), "Widths of the hidden layers", at_least=1)
    lr: float = option(1e-3, "The learning rate", at_least=0)
    max_grad_norm: float | None = option(10.0, "Largest global gradient norm", above=0)
    huber_delta: float | None = option(
        1.0, "Errors above this count linearly; with none, all are squared", above=0
    )
    learn_masks: bool = option(False, "Learn to guess the action mask, for calls that pass none")
    double_q: bool = option(True, "Let the online network choose the target's action")
    score_candidates: bool = option(False, candidates.HELP)
    dueling: bool = option(False, "Learn the state's value and the advantages in two streams")
    target_update_freq: int = option(
        1000, "Environment steps between copies to the target", at_least=1, at_most=MAX_COUNT
    )
    tau: float | None = option(
        None, "How far the target moves at those times; with none, all the way", above=0, at_most=1
    )
    epsilon_start: float = option(1.0, "First chance of a random action", at_least=0, at_most=1)
    epsilon_end: float = option(0.01, "Last chance of a random action", at_least=0, at_most=1)
    epsilon_decay_steps: int = option(50_000, "Environment steps from first to last", at_least=0)


class DQNTraining(NamedTuple):
    optimizer: PyTree  # Its state. The field's name is part of the checkpoint format.
    target: PyTree
    target_age: jax.Array  # Environment steps since a copy last came due.


class DQN(OffPolicyAgent):
    """Learns action values from replay, against a target network, and acts epsilon-greedily."""

    config: DQNConfig
    gauges: ClassVar[tuple[str, ...]] = ("epsilon",)
    actions: ClassVar[str] = "Discrete"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Discrete)

    @property
    def atoms(self) -> int:
        """The network's outputs for each action."""
        return 1

    def make_network(self, key: jax.Array) -> PyTree:
        """From [B, encoded_size] to [B, actions * atoms]. `init` puts any encoder in front."""
        config, outputs = self.config, int(self.task.flat_action_space.n) * self.atoms
        sizes = [self.encoded_size, *config.hidden_sizes]
        if (rows := self.candidates) is not None:
            sizes = [rows.row_size + rows.context_size, *sizes[1:], self.atoms]
            return CandidateScorer(uniform_mlp(sizes, config.activation, key=key), rows)
        if config.dueling:
            return make_dueling(sizes, outputs, self.atoms, config.activation, key=key)
        return uniform_mlp([*sizes, outputs], config.activation, key=key)

    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser, for the learning rate that the schedule gives now."""
        return self.configured_optimizer(lr, max_grad_norm=self.config.max_grad_norm)

    def init(self, key: jax.Array) -> AgentState:
        outputs = int(self.task.flat_action_space.n) * self.atoms
        head = checked_network(self.make_network(key), "make_network", self.encoded_size, outputs)
        network = with_encoder(self.make_encoder(key), head)
        opt_state = init_optimizer(self.optimizer(self.config.lr), network)
        training = DQNTraining(opt_state, jax.tree.map(jnp.copy, network), self._first_target_age())
        policy = OffPolicy(network, self.make_normalizer(), self.epsilon(jnp.float32(0)))
        return self.with_mask_model(AgentState(policy, self.initial_learner(training)), key)

    def q_values(self, network: PyTree, inputs: Inputs) -> jax.Array:
        """The value of each action, [B, actions]."""
        return network(inputs)

    def epsilon(self, step: jax.Array) -> jax.Array:
        """The chance of a random action after `step` environment steps."""
        config = self.config
        decay = linear_schedule(
            config.epsilon_start, config.epsilon_end, config.epsilon_decay_steps
        )
        return jnp.where(self.warming_up(step), 1.0, decay(step))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, 2), jnp.float32)

    def act(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        q = self.q_values(policy.network, self.inputs(policy.normalizer, obs))
        return epsilon_greedy_action(q, self.acting_mask(policy, obs), policy.epsilon, noise), None

    def policy_outputs(
        self, policy: OffPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        q = self.q_values(policy.network, self.inputs(policy.normalizer, obs))
        return epsilon_greedy_outputs(q, self.acting_mask(policy, obs), policy.epsilon)

    def next_action(self, network: PyTree, target_network: PyTree, batch: ReplayBatch) -> jax.Array:
        """The action that a target values. With `double_q`, the online network chooses it.

        That is double Q-learning (van Hasselt et al. 2016), which overestimates less.
        """
        chooser = network if self.config.double_q else target_network
        return best(self.q_values(chooser, batch.next_inputs), batch.next_mask)

    def targets(self, network: PyTree, target_network: PyTree, batch: ReplayBatch) -> jax.Array:
        """What the values of the batch's actions should be. No gradient flows through them."""
        next_action = self.next_action(network, target_network, batch)
        next_value = pick(self.q_values(target_network, batch.next_inputs), next_action)
        return td_target(batch.reward, next_value, batch.terminated, batch.discount)

    def loss(
        self, network: PyTree, batch: ReplayBatch, targets: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The number to minimise, and metrics. A metric that is an array is logged as its mean."""
        q = pick(self.q_values(network, batch.inputs), batch.action)
        delta = self.config.huber_delta
        loss = (
            optax.l2_loss(q, targets)
            if delta is None
            else optax.huber_loss(q, targets, delta=delta)
        )
        return batch.mean(loss), {"q_mean": q, "td_error": jnp.abs(q - targets)}

    def moved_target(self, network: PyTree, target_network: PyTree) -> PyTree:
        """The target network after each `target_update_freq` steps."""
        tau = self.config.tau
        return network if tau is None else optax.incremental_update(network, target_network, tau)

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, earlier = self.config, state
        state, steps_due = self.store(state, rollout, clock)
        optimizer = self.optimizer(decayed(config.lr, config.lr_schedule, clock.progress))

        def step(state: AgentState, index: jax.Array) -> tuple[AgentState, Metrics]:
            network, (opt_state, target_network, age) = state.policy.network, state.learner.training
            # The remainder carries over, so the period holds on average whatever `train_freq` is.
            age += self.steps_before(earlier, rollout, index)
            copies, age = age >= config.target_update_freq, age % config.target_update_freq
            target_network = where_due(copies, self.moved_target, network, target_network)

            batch = self.sample(state, jax.random.fold_in(key, index), clock)
            targets = self.targets(network, target_network, batch)
            network, opt_state, loss, metrics = gradient_step(
                optimizer, opt_state, self.loss, network, batch, targets, key=batch.key
            )
            training = DQNTraining(opt_state, target_network, age)
            state = self.next_state(state, network, training, batch, metrics)
            return state, {"loss": loss, **metrics}

        state, metrics = repeat(step, state, steps_due)
        policy = state.policy._replace(epsilon=self.epsilon(clock.step))
        return state._replace(policy=policy), {**metrics, "epsilon": policy.epsilon}

    @property
    def warm_start_sources(self) -> dict[str, str]:
        return super().warm_start_sources | {"learner.training.target": "policy.network"}

    @property
    def update_cost(self) -> Cost | None:
        return self.cost_of(self.min_budget, self.make_network)

    def _first_target_age(self) -> jax.Array:
        """Where the warm-up counts, the target has aged by the bursts that it leaves out."""
        config = self.config
        skipped = self.task.warmup_steps // config.train_freq * config.train_freq
        counted = skipped if self.conventions.target_ages_in_warmup else 0
        return jnp.int32(counted % config.target_update_freq)

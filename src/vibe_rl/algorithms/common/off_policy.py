"""What agents with replay share: store the rollout, then take the gradient steps that are due."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.base import merge_time
from vibe_rl.algorithms.common.neural import NeuralAgent, NeuralConfig
from vibe_rl.algorithms.losses import n_step
from vibe_rl.algorithms.replay.frames import FrameReplay
from vibe_rl.algorithms.replay.ring import Replay
from vibe_rl.errors import UsageError
from vibe_rl.nn.encoders import Inputs
from vibe_rl.nn.mlp import Activation
from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.options import option
from vibe_rl.sharding import unsplit
from vibe_rl.spaces.actions import blank_action
from vibe_rl.spaces.features import image_axes
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

# Rows and step counters are int32, and two of them get added.
MAX_COUNT = 2**30


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(NeuralConfig):
    activation: Activation = option("relu", "Activation of the hidden layers")
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    n_step: int = option(1, "Rewards in a target before it bootstraps", at_least=1, at_most=100)
    train_freq: int = option(
        1, "Environment steps between bursts of training", at_least=1, at_most=MAX_COUNT
    )
    gradient_steps: int = option(1, "Gradient steps in a burst", at_least=1, at_most=100_000)


class Batch(NamedTuple):
    """Samples from replay, with their observations as network inputs."""

    inputs: Inputs
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    discount: jax.Array  # Of the next observation's value.
    next_inputs: Inputs
    next_mask: jax.Array | None


class OffPolicy(NamedTuple):
    network: PyTree
    normalizer: RunningMoments | None
    epsilon: jax.Array  # The chance of a uniformly random action.


class OffPolicyLearner(NamedTuple):
    training: PyTree  # The algorithm's own optimisers and further networks.
    replay: Replay | FrameReplay  # Raw, so that samples always meet the current statistics.
    credit: jax.Array  # Environment steps since the last multiple of `train_freq`.


class OffPolicyAgent(NeuralAgent):
    """Takes `gradient_steps` steps for every `train_freq` environment steps, at any `num_envs`."""

    # The names of the values that `learn` returns.
    losses: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def init_networks(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        """The acting network, and the rest of what `learn` works on."""

    @abc.abstractmethod
    def learn(
        self,
        network: PyTree,
        training: PyTree,
        batch: Batch,
        key: jax.Array,
        clock: Clock,
        starts_burst: jax.Array,
    ) -> tuple[PyTree, PyTree, jax.Array]:
        """One gradient step."""

    @abc.abstractmethod
    def read_gauges(self, state: AgentState) -> Metrics: ...

    def exploration(self, step: jax.Array) -> jax.Array:
        """The chance of a random action once the warm-up is over."""
        return jnp.zeros_like(step)

    @property
    def rollout_steps(self) -> int:
        return max(1, self.config.train_freq // self.task.num_envs)

    @property
    def min_budget(self) -> int:
        return max(super().min_budget, self.config.batch_size)

    def check(self) -> None:
        if self.task.buffer_size < self.min_budget:
            raise UsageError(
                f"runner.buffer_size is {self.task.buffer_size}, which cannot hold one batch. "
                f"Raise it to {self.min_budget} or more."
            )

    def init(self, key: jax.Array) -> AgentState:
        network, training = self.init_networks(key)
        task, reward, flag = self.task, jnp.float32(0), jnp.bool(False)
        obs, action = task.observation_spec, jnp.asarray(blank_action(task.action_space))
        item = Transition(obs, action, reward, obs, flag, flag)
        replay: Replay | FrameReplay
        if any(image_axes(part.space) for part in task.layout.parts):
            replay = FrameReplay.create(item, task.buffer_size, self.rollout_steps, task.num_envs)
        else:
            replay = Replay.create(item, task.buffer_size)
        policy = OffPolicy(network, self.new_normalizer(), self._epsilon(jnp.float32(0)))
        return AgentState(policy, OffPolicyLearner(training, replay, jnp.int32(0)))

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, flat = self.config, merge_time(rollout)
        replay = state.learner.replay
        replay = replay.add(rollout if isinstance(replay, FrameReplay) else flat)
        normalizer = self.observe(state.policy.normalizer, flat.obs)
        bursts, credit = jnp.divmod(state.learner.credit + len(flat.reward), config.train_freq)
        warm = clock.step >= float(self.task.warmup_steps)
        updates = jnp.where(warm, bursts * config.gradient_steps, 0)

        def step(index: jax.Array, carry: PyTree) -> PyTree:
            network, training, totals = carry
            sample_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            drawn, discount = self._sample(replay, sample_key)
            drawn = unsplit(drawn)  # One exchange brings the rows from the devices that hold them.
            batch = Batch(
                self.inputs(normalizer, drawn.obs),
                drawn.action,
                drawn.reward,
                drawn.terminated,
                discount,
                self.inputs(normalizer, drawn.next_obs),
                self.action_mask(drawn.next_obs),
            )
            starts_burst = index % config.gradient_steps == 0
            network, training, losses = self.learn(
                network, training, batch, learn_key, clock, starts_burst
            )
            return network, training, totals + losses

        # A traced count covers the warm-up with no branch, and compiles once for any length.
        totals = jnp.zeros(len(self.losses), jnp.float32)
        network, training, totals = jax.lax.fori_loop(
            0, updates, step, (state.policy.network, state.learner.training, totals)
        )
        policy = OffPolicy(network, normalizer, self._epsilon(clock.step))
        state = AgentState(policy, OffPolicyLearner(training, replay, credit))
        metrics = dict(zip(self.losses, totals / jnp.maximum(updates, 1), strict=True))
        return state, {**metrics, **self.read_gauges(state), "updates": updates}

    def cut_episodes(self, state: AgentState) -> AgentState:
        replay = state.learner.replay
        if isinstance(replay, FrameReplay):
            return state._replace(learner=state.learner._replace(replay=replay.cut_episodes()))
        newest = (replay.position - 1 - jnp.arange(self.task.num_envs)) % self.task.buffer_size
        data = replay.data._replace(truncated=replay.data.truncated.at[newest].set(True))
        return state._replace(learner=state.learner._replace(replay=replay._replace(data=data)))

    def _sample(self, replay: Replay | FrameReplay, key: jax.Array) -> tuple[Transition, jax.Array]:
        """A batch, and the discount of its `next_obs`."""
        config = self.config
        if isinstance(replay, FrameReplay):
            return replay.sample(key, config.batch_size, config.n_step, config.gamma)
        if config.n_step == 1:
            return replay.sample(key, config.batch_size), config.gamma
        # One environment's steps are a row of environments apart.
        steps = replay.sample_sequences(key, config.batch_size, config.n_step, self.task.num_envs)
        return n_step(*steps, config.gamma)

    def _epsilon(self, step: jax.Array) -> jax.Array:
        return jnp.where(step < float(self.task.warmup_steps), 1.0, self.exploration(step))

"""What agents with replay share: storing a rollout, and drawing the batches that are due."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.common.mask_model import fit_masks
from vibe_rl.algorithms.common.reward_scaling import RewardScalingAgent, RewardScalingConfig
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.algorithms.replay.frames import FrameReplay
from vibe_rl.algorithms.replay.hindsight import HindsightReplay, Strategy
from vibe_rl.algorithms.replay.prioritized import PrioritizedReplay
from vibe_rl.algorithms.replay.ring import RingReplay
from vibe_rl.algorithms.replay.stacks import StackReplay
from vibe_rl.errors import UsageError
from vibe_rl.nn.cnn import redrawn_uniformly
from vibe_rl.nn.encoders import Encoder, ImageEncoder, Inputs
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.options import option, refusal
from vibe_rl.sharding import unsplit
from vibe_rl.spaces.actions import blank_action
from vibe_rl.spaces.features import image_axes
from vibe_rl.spaces.layout import unpacked
from vibe_rl.trees import merge_time
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

# Rows and step counters are int32, and two of them get added.
MAX_COUNT = 2**30


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(RewardScalingConfig):
    batch_size: int = option(64, "Transitions in a gradient step", at_least=1)
    n_step: int = option(1, "Rewards in a target before it bootstraps", at_least=1, at_most=100)
    train_freq: int = option(
        1, "Environment steps between bursts of training", at_least=1, at_most=MAX_COUNT
    )
    train_freq_unit: Literal["step", "episode"] = option("step", "What train_freq counts")
    gradient_steps: int = option(
        1,
        "Gradient steps in a burst; -1 for one a step since the last",
        at_least=-1,
        at_most=100_000,
    )
    replay: Literal["uniform", "prioritized", "hindsight"] = option("uniform", "The kind of replay")
    priority_alpha: float = option(
        0.6, "Power of the error in a step's priority", at_least=0, at_most=1
    )
    priority_beta: float = option(
        0.4, "First power of the weights that undo priorities; it rises to 1", at_least=0, at_most=1
    )
    goal_strategy: Strategy = option(
        "future", "Which of its episode's steps gives a hindsight goal"
    )
    hindsight_share: float = option(
        0.8, "Share of the drawn steps that get a hindsight goal", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gradient_steps:
            raise refusal("algo.gradient_steps", "at least 1, or -1", 0)

    @property
    def needs_goals(self) -> bool:
        return self.replay == "hindsight"


class ReplayBatch(NamedTuple):
    """Transitions [B] from replay, as a loss gets them."""

    inputs: Inputs
    """The observations as network inputs, normalised by the current statistics."""
    action: jax.Array
    reward: jax.Array
    """With `n_step` above 1, the discounted sum of up to that many."""
    terminated: jax.Array
    discount: jax.Array
    """Of the value of `next_inputs`: gamma to the power of the steps that `reward` covers."""
    next_inputs: Inputs
    next_mask: jax.Array | None
    extras: dict[str, jax.Array] | None
    """The entries of each step's `info` that the agent's `info_extras` names."""
    indices: jax.Array
    """The slots of replay that the steps come from."""
    weights: jax.Array | None
    """What each step counts for, if replay says so."""
    key: jax.Array
    """A random key that no other batch has."""
    clock: Clock
    mask: jax.Array | None = None
    """The actions that were allowed where `action` was taken."""

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean of `values` [..., B], each times its step's weight."""
        if self.weights is None:
            return values.mean()
        return (values * jnp.broadcast_to(self.weights, values.shape)).mean()


class OffPolicy(NamedTuple):
    network: PyTree
    normalizer: RunningMoments | None
    epsilon: jax.Array  # The chance of a uniformly random action.
    mask_model: PyTree = None


class OffPolicyLearner(NamedTuple):
    training: PyTree  # The algorithm's own optimiser states and further networks.
    replay: Replay
    credit: jax.Array  # Environment steps or episodes since the last multiple of `train_freq`.
    mask_optimizer: PyTree = None
    reward_scaler: RewardScaler | None = None
    waited: jax.Array | None = None  # Where episodes are counted, the steps since the last burst.


class OffPolicyAgent(RewardScalingAgent):
    """Takes `gradient_steps` steps for every `train_freq` environment steps, at any `num_envs`."""

    config: OffPolicyConfig

    @property
    def rollout_steps(self) -> int:
        by_steps = self.config.train_freq_unit == "step"
        return max(1, self.config.train_freq // self.task.num_envs) if by_steps else 1

    @property
    def min_budget(self) -> int:
        return max(super().min_budget, self.config.batch_size)

    @property
    def warm_start_sources(self) -> dict[str, str]:
        paths = "policy.network", "policy.normalizer", "learner.reward_scaler.moments"
        return {path: path for path in paths}

    def check(self) -> None:
        if self.config.conventions == "sb3" and self.task.buffer_size >= super().min_budget:
            return  # A batch is drawn with replacement, and its scripts rely on that.
        if self.task.buffer_size < self.min_budget:
            raise UsageError(
                f"runner.buffer_size is {self.task.buffer_size}, which cannot hold one batch. "
                f"Raise it to {self.min_budget} or more."
            )

    def make_encoder(self, key: jax.Array) -> Encoder | None:
        encoder = super().make_encoder(key)
        if isinstance(encoder, ImageEncoder) and self.conventions.uniform_replay_cnn:
            return redrawn_uniformly(encoder, jax.random.fold_in(key, 2**31 + 1))
        return encoder

    @property
    def stores_frames(self) -> bool:
        """Whether replay is a `FrameReplay`. That drops the terminal `next_obs` of hindsight."""
        has_image = any(image_axes(part.space) for part in self.task.layout.parts)
        return has_image and not self.config.needs_goals

    def make_replay(self) -> Replay:
        """An empty buffer of the kind that `algo.replay` names."""
        config, task = self.config, self.task
        reward, flag = jnp.float32(0), jnp.bool(False)
        obs, action = task.observation_spec, jnp.asarray(blank_action(task.flat_action_space))
        extras = {name: jnp.zeros(x, jnp.float32) for name, x in self.info_extras.items()}
        item = Transition(obs, action, reward, obs, flag, flag, extras=extras or None)
        replay: Replay
        if self.stores_frames:
            kind = StackReplay if task.slides_frames else FrameReplay
            replay = kind.create(item, task.buffer_size, self.rollout_steps, task.num_envs)
        else:
            replay = RingReplay.create(item, task.buffer_size, task.num_envs)
        if config.replay == "prioritized":
            return PrioritizedReplay.around(replay, config.priority_alpha, config.priority_beta)
        if config.replay == "hindsight":
            assert isinstance(replay, RingReplay)
            strategy, share = config.goal_strategy, config.hindsight_share
            return HindsightReplay.around(replay, task.goals, strategy, share)
        return replay

    def initial_learner(self, training: PyTree) -> OffPolicyLearner:
        """With empty replay and no statistics yet."""
        scaler = RewardScaler.create(self.task.num_envs) if self.scales_rewards else None
        waited = jnp.int32(0) if self.config.train_freq_unit == "episode" else None
        return OffPolicyLearner(training, self.make_replay(), jnp.int32(0), None, scaler, waited)

    def warming_up(self, step: jax.Array) -> jax.Array:
        """Whether the agent still acts at random and learns nothing, after `step` steps."""
        return step < float(self.task.warmup_steps)

    def store(
        self, state: AgentState, rollout: Transition, clock: Clock
    ) -> tuple[AgentState, jax.Array]:
        """Add the rollout to replay and the statistics, and count the gradient steps now due."""
        config, (policy, learner) = self.config, self.observe_rewards(state, rollout)
        normalizer = self.observe(policy.normalizer, obs := merge_time(rollout.obs))
        if (goals := self.task.goals) is not None:  # Hindsight goals may lie far from real ones.
            reached = unpacked(obs).parts[goals.achieved]
            normalizer = self.observe(normalizer, goals.aimed(obs, reached))
        passed = rollout.reward.size if learner.waited is None else rollout.ended.sum()
        bursts, credit = jnp.divmod(learner.credit + passed, config.train_freq)
        due = bursts * self._burst_steps
        if learner.waited is not None:
            waited = jnp.minimum(learner.waited + rollout.reward.size, MAX_COUNT)
            learner = learner._replace(waited=jnp.where(bursts > 0, 0, waited))
            due = jnp.where(bursts > 0, waited, 0) if config.gradient_steps == -1 else due
        replay = learner.replay.add(rollout._replace(memory=None))
        learner = learner._replace(replay=replay, credit=credit)
        step = clock.step if self.conventions.trains_at_warmup_end else clock.step - 1.0
        # A traced count covers the warm-up with no branch, and compiles once for any length.
        due = jnp.where(self.warming_up(step), 0, due)
        return AgentState(policy._replace(normalizer=normalizer), learner), due

    def steps_before(self, state: AgentState, rollout: Transition, index: jax.Array) -> jax.Array:
        """The environment steps just before gradient step `index`, for `state` before `store`."""
        if state.learner.waited is None:
            return jnp.where(index % self._burst_steps == 0, self.config.train_freq, 0)
        return jnp.where(index == 0, state.learner.waited + rollout.reward.size, 0)

    def sample(self, state: AgentState, key: jax.Array, clock: Clock) -> ReplayBatch:
        """One batch from the state's replay."""
        config, replay, normalizer = self.config, state.learner.replay, state.policy.normalizer
        draw_key, loss_key, get_key = (*jax.random.split(key), jax.random.fold_in(key, 2))
        indices = replay.draw(draw_key, config.batch_size)
        steps, discount = replay.get(indices, config.n_step, config.gamma, get_key)
        steps = unsplit(steps)  # One exchange brings the rows from the devices that hold them.
        return ReplayBatch(
            inputs=self.inputs(normalizer, steps.obs),
            action=steps.action,
            reward=self.scaled(state, steps.reward, config.n_step),
            terminated=steps.terminated,
            discount=discount,
            next_inputs=self.inputs(normalizer, steps.next_obs),
            next_mask=self.action_mask(steps.next_obs),
            extras=steps.extras,
            indices=indices,
            weights=replay.weights(indices, clock),
            key=loss_key,
            clock=clock,
            mask=self.action_mask(steps.obs),
        )

    def next_state(
        self,
        state: AgentState,
        network: PyTree,
        training: PyTree,
        batch: ReplayBatch,
        metrics: Metrics,
    ) -> AgentState:
        """The state after a gradient step on `batch`. Replay is told the metric `td_error`."""
        if jnp.shape(metrics.get("td_error", 0)) != batch.indices.shape:
            raise UsageError(
                f"The loss of {type(self).__name__} must give the metric td_error, with one number "
                "for each step of the batch, as replay may draw by it."
            )
        errors = metrics["td_error"]
        if batch.weights is not None:
            # Unless the write depends on this read of replay, XLA copies the priorities for it.
            errors = jnp.where(jnp.isnan(batch.weights), batch.weights, errors)
        replay = state.learner.replay.update(batch.indices, errors)
        state = state._replace(learner=state.learner._replace(replay=replay))
        state = self.with_networks(state, network, training)
        if state.policy.mask_model is None or batch.mask is None:
            return state
        return fit_masks(state, batch.inputs, batch.mask)

    def with_networks(self, state: AgentState, network: PyTree, training: PyTree) -> AgentState:
        """`state` with this network to act by, and all else that the algorithm trains."""
        learner = state.learner._replace(training=training)
        return AgentState(state.policy._replace(network=network), learner)

    def cut_episodes(self, state: AgentState) -> AgentState:
        replay = state.learner.replay.cut_episodes()
        return super().cut_episodes(state._replace(learner=state.learner._replace(replay=replay)))

    @property
    def _burst_steps(self) -> int:
        config = self.config
        return config.train_freq if config.gradient_steps == -1 else config.gradient_steps

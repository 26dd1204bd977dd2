"""What PPO and A2C share: the actor-critic, its memory, and a rollout's advantages."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Box, Discrete

from vibe_rl.accel.bootstrap import next_values
from vibe_rl.algorithms import losses
from vibe_rl.algorithms.base import in_pieces, merge_time, take_rows
from vibe_rl.algorithms.common.neural import NeuralAgent, NeuralConfig
from vibe_rl.nn.distributions import Categorical, Distribution, Gaussian, MultiCategorical, masked
from vibe_rl.nn.encoders import Encoder, Inputs
from vibe_rl.nn.gru import GRU, new_gru
from vibe_rl.nn.mlp import MLP, Activation, orthogonal_mlp
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.nn.optimizer import optimizer_init
from vibe_rl.options import option
from vibe_rl.schedule import Decay, decayed
from vibe_rl.spaces.actions import action_size
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.masks import choices
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition

# A CNN takes some thirty times its input in working memory, so a rollout passes through in pieces.
_PIXELS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(NeuralConfig):
    hidden_sizes: tuple[int, ...] = option((64, 64), "Widths of the hidden layers", at_least=1)
    activation: Activation = option("tanh", "Activation of the hidden layers")
    shared_backbone: bool = option(False, "Let actor and critic share the hidden layers")
    recurrent: bool = option(False, "Remember earlier steps of the episode, with a GRU")
    memory_size: int = option(64, "Width of the GRU", at_least=1, at_most=2**14)
    sequence_length: int = option(32, "Steps through which the GRU's gradient flows", at_least=1)
    lr_schedule: Decay = option("constant", "With linear, lr falls to 0 over the budget")
    max_grad_norm: float | None = option(0.5, "Largest global gradient norm", above=0)
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    vf_coef: float = option(0.5, "Weight of the critic's loss", at_least=0)
    log_std_init: float = option(
        0.0, "First log deviation of Box actions, whose range is [-1, 1]", at_least=-20, at_most=5
    )
    num_envs: int = option(1, "Environments in total", at_least=1)
    normalize_reward: bool = option(False, "Scale rewards by the spread of the return")


class ActorCritic(NamedTuple):
    backbone: MLP | None
    actor: MLP
    critic: MLP
    log_std: jax.Array | None  # Only for Box actions.
    encoder: Encoder | None = None
    core: GRU | None = None

    def __call__(
        self, inputs: Any, memory: Any = None, ended: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """The actor's output, the value and the next memory. XLA drops what a caller ignores.

        With `ended` [L, B], the inputs are sequences [L * B, ...] that start from `memory`.
        """
        x = inputs if self.encoder is None else self.encoder(inputs)
        if self.core is not None:
            memory = self.core(x, memory) if ended is None else self.core.unroll(x, memory, ended)
            x = jnp.concatenate([x, memory], axis=1)  # The present need not pass through the GRU.
        x = x if self.backbone is None else self.backbone(x)
        return self.actor(x), self.critic(x)[:, 0], memory


class OnPolicy(NamedTuple):
    network: ActorCritic
    normalizer: RunningMoments | None


class OnPolicyLearner(NamedTuple):
    optimizer: PyTree
    reward_scaler: RewardScaler | None


class Samples(NamedTuple):
    """Steps [B]. The last two fields are None without memory; see `minibatch` for their shapes."""

    inputs: Inputs
    mask: jax.Array | None
    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array
    memory: jax.Array | None
    ended: jax.Array | None


class OnPolicyAgent(NeuralAgent):
    gauges: ClassVar[tuple[str, ...]] = ("lr",)
    actions: ClassVar[str] = "Discrete, MultiDiscrete, MultiBinary or Box"

    @property
    @abc.abstractmethod
    def rule(self) -> optax.GradientTransformation: ...

    @abc.abstractmethod
    def learn(
        self,
        network: ActorCritic,
        optimizer: PyTree,
        samples: Samples,
        lr: jax.Array,
        key: jax.Array,
        clock: Clock,
    ) -> tuple[ActorCritic, PyTree, Metrics]:
        """Improve the network on one rollout's samples."""

    @property
    def rollout_steps(self) -> int:
        return self.config.n_steps

    @property
    def memory_size(self) -> int:
        return self.config.memory_size if self.config.recurrent else 0

    def init(self, key: jax.Array) -> AgentState:
        config, activation = self.config, self.config.activation
        keys = jax.random.split(key, 3)
        sizes = [self.encoded_size + self.memory_size, *config.hidden_sizes]
        backbone = core = None
        if config.shared_backbone:
            backbone = orthogonal_mlp(sizes, activation, output_gain=None, key=keys[0])
            sizes = sizes[-1:]
        if config.recurrent:
            core_key = jax.random.fold_in(keys[0], 2**30)
            core = new_gru(self.encoded_size, self.memory_size, key=core_key)
        outputs, continuous = self._outputs, isinstance(self.task.action_space, Box)
        network = ActorCritic(
            backbone,
            actor=orthogonal_mlp([*sizes, outputs], activation, output_gain=0.01, key=keys[1]),
            critic=orthogonal_mlp([*sizes, 1], activation, output_gain=1.0, key=keys[2]),
            log_std=jnp.full(outputs, config.log_std_init, jnp.float32) if continuous else None,
            encoder=self.new_encoder(keys[0]),
            core=core,
        )
        scaler = RewardScaler.create(self.task.num_envs) if config.normalize_reward else None
        learner = OnPolicyLearner(optimizer_init(self.rule, network), scaler)
        return AgentState(OnPolicy(network, self.new_normalizer()), learner)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        draw = jax.random.normal if isinstance(self.task.action_space, Box) else jax.random.gumbel
        return draw(key, (*shape, self._outputs), jnp.float32)

    def act(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        out, _, memory = policy.network(self.inputs(policy.normalizer, obs), memory)
        distribution = self._distribution(policy.network, out, self.action_mask(obs))
        return distribution.mode() if noise is None else distribution.sample(noise), memory

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        config, policy, scaler = self.config, state.policy, state.learner.reward_scaler
        if scaler is not None:
            ended = rollout.terminated | rollout.truncated
            scaler, reward = scaler.scale(rollout.reward, ended, config.gamma)
            rollout = rollout._replace(reward=reward)
        lr = decayed(config.lr, config.lr_schedule, clock.progress)
        network, optimizer, metrics = self.learn(
            policy.network, state.learner.optimizer, self.samples(policy, rollout), lr, key, clock
        )
        # The statistics move last, so the update sees the inputs on which the rollout acted.
        normalizer = self.observe(policy.normalizer, merge_time(rollout.obs))
        state = AgentState(OnPolicy(network, normalizer), OnPolicyLearner(optimizer, scaler))
        return state, {**metrics, "lr": lr}

    def cut_episodes(self, state: AgentState) -> AgentState:
        scaler = state.learner.reward_scaler
        if scaler is not None:
            scaler = scaler._replace(returns=jnp.zeros_like(scaler.returns))
        return state._replace(learner=state.learner._replace(reward_scaler=scaler))

    def samples(self, policy: OnPolicy, rollout: Transition) -> Samples:
        """The rollout, flattened, with its probabilities and values worked out in one batch."""
        config, flat, network = self.config, merge_time(rollout), policy.network
        inputs, mask = self.inputs(policy.normalizer, flat.obs), self.action_mask(flat.obs)
        pixels = sum(map(flat_size, self.channels.spaces(image=True)))
        piece = max(1, _PIXELS_AT_ONCE // pixels) if pixels else self.min_budget

        def forward(inputs: Inputs, memory: jax.Array | None) -> PyTree:
            return in_pieces(lambda pair: network(*pair), (inputs, memory), piece)

        out, value, next_memory = forward(inputs, flat.memory)
        next_value = next_values(
            lambda after: forward(self.inputs(policy.normalizer, after[0]), after[1])[1],
            value,
            (flat.next_obs, next_memory),
            rollout.truncated,
        )
        errors = losses.td_target(flat.reward, next_value, flat.terminated, config.gamma) - value
        ended = rollout.terminated | rollout.truncated
        advantage = losses.gae(errors.reshape(ended.shape), ended, config.gamma * config.gae_lambda)
        log_prob = self._distribution(network, out, mask).log_prob(flat.action)
        remembered = (flat.memory, ended.ravel()) if config.recurrent else (None, None)
        return Samples(inputs, mask, flat.action, log_prob, value, advantage.ravel(), *remembered)

    @property
    def units(self) -> int:
        """What minibatches are made of: a rollout's steps or, with memory, its sequences."""
        return len(self._sequence_starts) if self.config.recurrent else self.min_budget

    def minibatch(self, samples: Samples, chosen: jax.Array | None) -> Samples:
        """Some of the units, or all. Sequences have their first `memory` [S] and `ended` [L, S]."""
        if not self.config.recurrent:
            return samples if chosen is None else take_rows(samples, chosen)
        starts = jnp.asarray(self._sequence_starts)
        starts = starts if chosen is None else starts[chosen]
        rows = starts[None] + self.task.num_envs * jnp.arange(self._sequence_length)[:, None]
        batch = take_rows(samples._replace(memory=None, ended=None), rows.ravel())
        memory, ended = take_rows(samples.memory, starts), take_rows(samples.ended, rows)
        return batch._replace(memory=memory, ended=ended)

    def evaluate(self, network: ActorCritic, batch: Samples) -> tuple[Distribution, jax.Array]:
        """A minibatch's action distribution and values under `network`."""
        out, value, _ = network(batch.inputs, batch.memory, batch.ended)
        return self._distribution(network, out, batch.mask), value

    def advantages(self, batch: Samples) -> jax.Array:
        advantage = batch.advantage
        if self.config.normalize_advantage and len(advantage) > 1:
            return (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        return advantage

    @property
    def _outputs(self) -> int:
        return sum(choices(self.task.action_space)) or action_size(self.task.action_space)

    @property
    def _sequence_length(self) -> int:
        return min(self.config.sequence_length, self.config.n_steps)

    @property
    def _sequence_starts(self) -> np.ndarray:
        """Where the length does not divide the rollout, the last sequence overlaps another."""
        steps, length, count = self.config.n_steps, self._sequence_length, self.task.num_envs
        times = np.minimum(np.arange(0, steps, length), steps - length)
        return (count * times[:, None] + np.arange(count)[None]).ravel()

    def _distribution(self, network: ActorCritic, out: jax.Array, mask: Any) -> Distribution:
        space = self.task.action_space
        if network.log_std is not None:
            return Gaussian(out, jnp.broadcast_to(network.log_std, out.shape))
        if isinstance(space, Discrete):
            return Categorical(masked(out, mask))
        return MultiCategorical(masked(out, mask), choices(space))

"""What PPO and A2C share: acting with an actor-critic, and turning a rollout into samples."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from vibe_rl.accel.bootstrap import next_values
from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.mask_model import fit_masks
from vibe_rl.algorithms.common.neural import NeuralAgent, NeuralConfig
from vibe_rl.errors import UsageError
from vibe_rl.nn.actor_critic import ActorCritic
from vibe_rl.nn.distributions import Categorical, Distribution, Gaussian, MultiCategorical, masked
from vibe_rl.nn.encoders import Inputs
from vibe_rl.nn.gru import make_gru
from vibe_rl.nn.gsde import StateDependentActor, held_noise, state_dependent
from vibe_rl.nn.layers import Sequential
from vibe_rl.nn.mlp import Activation
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.options import option
from vibe_rl.spaces.actions import ActionDecoder, action_size
from vibe_rl.spaces.masks import choices
from vibe_rl.trees import in_pieces, merge_time, take_rows
from vibe_rl.types import AgentState, Clock, PolicyOutputs, PyTree, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(NeuralConfig):
    activation: Activation = option("tanh", "Activation of the hidden layers")
    shared_backbone: bool = option(False, "Let actor and critic share the hidden layers")
    recurrent: bool = option(False, "Remember earlier steps of the episode, with a GRU")
    memory_size: int = option(64, "Width of the GRU", at_least=1, at_most=2**14)
    sequence_length: int = option(32, "Steps through which the GRU's gradient flows", at_least=1)
    max_grad_norm: float | None = option(0.5, "Largest global gradient norm", above=0)
    vf_coef: float = option(0.5, "Weight of the critic's loss", at_least=0)
    learn_masks: bool = option(False, "Learn to guess the action mask, for calls that pass none")
    rescale_actions: bool = option(
        True, "Let [-1, 1] span a Box's bounds; if not, means and noise are in its own units"
    )
    log_std_init: float = option(
        0.0, "First log deviation of Box actions, before any rescaling", at_least=-20, at_most=5
    )
    use_sde: bool = option(False, "Explore by noise that depends on the state (gSDE)")
    sde_sample_freq: int | None = option(
        None, "Steps that gSDE keeps its noise; with none, a whole rollout", at_least=1
    )
    num_envs: int = option(1, "Environments in total", at_least=1)
    n_steps: int = option(128, "Steps of each environment in a rollout", at_least=1)
    normalize_reward: bool = option(False, "Scale rewards by the spread of the return")
    normalize_gamma: float | None = option(
        None, "Discount of the return in normalize_reward; with none, gamma", at_least=0, at_most=1
    )


class OnPolicy(NamedTuple):
    network: ActorCritic
    normalizer: RunningMoments | None
    mask_model: PyTree = None


class OnPolicyLearner(NamedTuple):
    optimizer: PyTree  # Its state. The field's name is part of the checkpoint format.
    reward_scaler: RewardScaler | None
    mask_optimizer: PyTree = None


class RolloutBatch(NamedTuple):
    """Steps [B] of a rollout, as the losses of PPO and A2C get them."""

    inputs: Inputs
    """The observations as network inputs, normalised as they were when the agent acted."""
    mask: jax.Array | None
    action: jax.Array
    log_prob: jax.Array
    """Of the action, under the policy that took it."""
    value: jax.Array
    """The critic's estimate before this update."""
    advantage: jax.Array
    extras: dict[str, jax.Array] | None = None
    """The entries of each step's `info` that the agent's `info_extras` names."""
    memory: jax.Array | None = None
    """With a GRU, the steps are S sequences [L * S], and this is each one's first memory."""
    ended: jax.Array | None = None
    """With a GRU, where episodes end within the sequences, [L, S]."""
    key: Any = None
    """A random key that no other minibatch has."""
    clock: Any = None
    """The run's `Clock`, for schedules."""

    @property
    def returns(self) -> jax.Array:
        """The critic's targets."""
        return self.value + self.advantage


class OnPolicyAgent(NeuralAgent):
    config: OnPolicyConfig
    gauges: ClassVar[tuple[str, ...]] = ("lr",)
    actions: ClassVar[str] = "Discrete, MultiDiscrete, MultiBinary or Box"

    @property
    def rollout_steps(self) -> int:
        return self.config.n_steps

    @property
    def memory_size(self) -> int:
        return self.config.memory_size if self.config.recurrent else 0

    @property
    def num_outputs(self) -> int:
        """The actor's outputs: a logit for each option, or a mean for each entry of a Box."""
        return sum(choices(self.task.action_space)) or action_size(self.task.action_space)

    @property
    def action_decoder(self) -> ActionDecoder:
        return ActionDecoder(self.task.action_space, rescale=self.config.rescale_actions)

    def completed(self, network: ActorCritic, key: jax.Array) -> ActorCritic:
        """`network` with the encoder, GRU and deviation that the task needs and it lacks."""
        if not isinstance(network, ActorCritic):
            raise UsageError(f"make_network must return an nn.ActorCritic, not {network!r:.40}.")
        if network.encoder is network.core is None:
            for head, outputs in (("actor", self.num_outputs), ("critic", 1)):
                path = Sequential(*(x for x in (network.backbone, getattr(network, head)) if x))
                inputs = self.encoded_size + self.memory_size
                checked_network(path, f"The {head} of make_network", inputs, outputs)
        elif network.encoder is not None and self.task.encoder is not None:
            raise UsageError("make_network brings its own encoder. Leave out the other one.")
        key = jax.random.split(key, 3)[0]
        parts: dict[str, Any] = {"encoder": self.make_encoder(key)}
        if self.memory_size:
            core_key = jax.random.fold_in(key, 2**30)
            parts["core"] = make_gru(self.encoded_size, self.memory_size, key=core_key)
        if self.config.use_sde:
            actor = state_dependent(
                network.actor, self._sde_matrix[0], self.config.log_std_init, learns_features=False
            )
            network = network._replace(actor=actor)
        elif isinstance(self.task.action_space, Box):
            parts["log_std"] = jnp.full(self.num_outputs, self.config.log_std_init, jnp.float32)
        return network._replace(**{k: x for k, x in parts.items() if getattr(network, k) is None})

    def initial_state(self, network: ActorCritic, opt_state: PyTree) -> AgentState:
        """A state with no statistics yet."""
        scaler = RewardScaler.create(self.task.num_envs) if self.config.normalize_reward else None
        policy = OnPolicy(network, self.make_normalizer())
        return AgentState(policy, OnPolicyLearner(opt_state, scaler))

    @property
    def holds_noise(self) -> bool:
        return self.config.use_sde

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        if self.config.use_sde:
            return held_noise(key, shape, self._sde_matrix, self.config.sde_sample_freq)
        draw = jax.random.normal if isinstance(self.task.action_space, Box) else jax.random.gumbel
        return draw(key, (*shape, self.num_outputs), jnp.float32)

    def act(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        inputs = self.inputs(policy.normalizer, obs)
        if self.config.use_sde and noise is not None:
            features, memory = policy.network.features(inputs, memory)
            return policy.network.actor.from_noise(features, noise), memory
        out, _, memory = policy.network(inputs, memory)
        distribution = self._distribution(policy.network, out, self.acting_mask(policy, obs))
        return distribution.mode() if noise is None else distribution.from_noise(noise), memory

    def policy_outputs(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        out, value, _ = policy.network(self.inputs(policy.normalizer, obs), memory)
        mask = self.acting_mask(policy, obs)
        return PolicyOutputs(self._distribution(policy.network, out, mask), value)

    @property
    def scales_rewards(self) -> bool:
        return self.config.normalize_reward

    @property
    def warm_start_sources(self) -> dict[str, str]:
        paths = "policy.network", "policy.normalizer", "learner.reward_scaler.moments"
        return {path: path for path in paths}

    def scale_rewards(
        self, state: AgentState, rollout: Transition
    ) -> tuple[AgentState, Transition]:
        """Apply `normalize_reward`, and move its statistics."""
        if (scaler := state.learner.reward_scaler) is None:
            return state, rollout
        config = self.config
        gamma = config.gamma if config.normalize_gamma is None else config.normalize_gamma
        scaler, reward = scaler.scale(rollout.reward, rollout.ended, gamma)
        learner = state.learner._replace(reward_scaler=scaler)
        return state._replace(learner=learner), rollout._replace(reward=reward)

    def samples(self, policy: OnPolicy, rollout: Transition) -> tuple[RolloutBatch, jax.Array]:
        """The rollout as steps [T * N] with no advantages yet, and the value of each `next_obs`."""
        flat, network = merge_time(rollout), policy.network
        inputs, mask = self.inputs(policy.normalizer, flat.obs), self.action_mask(flat.obs)

        def forward(inputs: Inputs, memory: jax.Array | None) -> PyTree:
            return in_pieces(lambda pair: network(*pair), (inputs, memory), self.rows_at_once)

        out, value, next_memory = forward(inputs, flat.memory)
        next_value = next_values(
            lambda after: forward(self.inputs(policy.normalizer, after[0]), after[1])[1],
            value,
            (flat.next_obs, next_memory),
            rollout.truncated,
        )
        log_prob = self._distribution(network, out, mask).log_prob(flat.action)
        batch = RolloutBatch(
            inputs, mask, flat.action, log_prob, value, jnp.zeros_like(value), flat.extras
        )
        if self.memory_size:
            batch = batch._replace(memory=flat.memory, ended=flat.ended)
        return batch, next_value

    def with_advantages(self, samples: RolloutBatch, advantage: jax.Array) -> RolloutBatch:
        """`samples` with these advantages. Another shape would broadcast in the loss, unseen."""
        if advantage.shape != samples.value.shape:
            raise UsageError(
                f"advantages must have the shape [T * N], here {samples.value.shape}, but has "
                f"{advantage.shape}."
            )
        return samples._replace(advantage=advantage)

    @property
    def num_units(self) -> int:
        """What minibatches are made of: a rollout's steps or, with memory, its sequences."""
        return len(self._sequence_starts) if self.memory_size else self.min_budget

    def minibatch(
        self, samples: RolloutBatch, chosen: jax.Array | None, key: jax.Array, clock: Clock
    ) -> RolloutBatch:
        """The `chosen` units, or all."""
        if not self.memory_size:
            batch = samples if chosen is None else take_rows(samples, chosen)
            return batch._replace(key=key, clock=clock)
        starts = jnp.asarray(self._sequence_starts)
        starts = starts if chosen is None else starts[chosen]
        rows = starts[None] + self.task.num_envs * jnp.arange(self._sequence_length)[:, None]
        batch = take_rows(samples._replace(memory=None, ended=None), rows.ravel())
        memory, ended = take_rows(samples.memory, starts), take_rows(samples.ended, rows)
        return batch._replace(memory=memory, ended=ended, key=key, clock=clock)

    def evaluate(self, network: ActorCritic, batch: RolloutBatch) -> tuple[Distribution, jax.Array]:
        """A minibatch's action distribution and values under `network`."""
        out, value, _ = network(batch.inputs, batch.memory, batch.ended)
        return self._distribution(network, out, batch.mask), value

    def next_state(
        self, state: AgentState, network: ActorCritic, opt_state: PyTree, rollout: Transition
    ) -> AgentState:
        """The state after an update. Statistics move last, so it saw the inputs as acted on."""
        obs = merge_time(rollout.obs)
        normalizer = self.observe(state.policy.normalizer, obs)
        policy = state.policy._replace(network=network, normalizer=normalizer)
        state = AgentState(policy, state.learner._replace(optimizer=opt_state))
        if policy.mask_model is None or (mask := self.action_mask(obs)) is None:
            return state
        epochs = getattr(self.config, "n_epochs", 1)
        return fit_masks(state, self.inputs(normalizer, obs), mask, epochs)

    def cut_episodes(self, state: AgentState) -> AgentState:
        scaler = state.learner.reward_scaler
        if scaler is not None:
            scaler = scaler._replace(returns=jnp.zeros_like(scaler.returns))
        return state._replace(learner=state.learner._replace(reward_scaler=scaler))

    @property
    def _sde_matrix(self) -> tuple[int, int]:
        if not isinstance(space := self.task.action_space, Box):
            raise UsageError(f"algo.use_sde needs Box actions, but the action space is {space}.")
        return (self.encoded_size + self.memory_size, *self.config.hidden_sizes)[
            -1
        ], self.num_outputs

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
        if isinstance(network.actor, StateDependentActor):
            return Gaussian(*jnp.split(out, 2, axis=1))
        if network.log_std is not None:
            return Gaussian(out, jnp.broadcast_to(network.log_std, out.shape))
        if isinstance(space, Discrete):
            return Categorical(masked(out, mask))
        return MultiCategorical(masked(out, mask), choices(space))

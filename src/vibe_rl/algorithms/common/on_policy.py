"""What PPO and A2C share: turning a rollout into samples, and those into minibatches."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vibe_rl.accel.bootstrap import next_values
from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent, ActorCriticConfig, OnPolicy
from vibe_rl.algorithms.common.mask_model import fit_masks
from vibe_rl.algorithms.common.reward_scaling import RewardScalingAgent, RewardScalingConfig
from vibe_rl.errors import UsageError
from vibe_rl.nn.actor_critic import ActorCritic
from vibe_rl.nn.distributions import Distribution
from vibe_rl.nn.encoders import Inputs
from vibe_rl.nn.gru import make_gru
from vibe_rl.nn.gsde import held_noise, state_dependent
from vibe_rl.nn.lstm import CriticMemory, make_lstms
from vibe_rl.options import option
from vibe_rl.spaces.masks import choices
from vibe_rl.trees import in_pieces, merge_time, take_rows
from vibe_rl.types import AgentState, Clock, PyTree, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(ActorCriticConfig, RewardScalingConfig):
    recurrent: bool = option(False, "Remember earlier steps of the episode")
    recurrent_cell: Literal["gru", "lstm"] = option("gru", "The kind of memory")
    memory_size: int = option(64, "Width of the memory", at_least=1, at_most=2**14)
    lstm_layers: int = option(1, "Layers of an LSTM", at_least=1, at_most=16)
    critic_lstm: CriticMemory = option("own", "The critic's LSTM; a shared one is the actor's")
    sequence_length: int = option(32, "Steps through which a memory's gradient flows", at_least=1)
    vf_coef: float = option(0.5, "Weight of the critic's loss", at_least=0)
    use_sde: bool = option(False, "Explore by noise that depends on the state (gSDE)")
    sde_sample_freq: int | None = option(
        None, "Steps that gSDE keeps its noise; with none, a whole rollout", at_least=1
    )
    use_expln: bool = option(False, "Let gSDE's deviations grow only slowly above 1")
    num_envs: int = option(1, "Environments in total", at_least=1)
    n_steps: int = option(128, "Steps of each environment in a rollout", at_least=1)
    critic_warmup: float = option(
        0.1,
        "After bc, the share of the budget in which only the critic learns",
        at_least=0,
        at_most=0.5,
    )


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
    """With memory, the steps are S sequences [L * S], and this is each one's first memory."""
    ended: jax.Array | None = None
    """With memory, where episodes end within the sequences, [L, S]."""
    key: Any = None
    """A random key that no other minibatch has."""
    clock: Any = None
    """The run's `Clock`, for schedules."""
    given_returns: jax.Array | None = None
    """From a rollout that came with its `estimates`."""

    @property
    def returns(self) -> jax.Array:
        """The critic's targets."""
        return self.value + self.advantage if self.given_returns is None else self.given_returns


class OnPolicyAgent(ActorCriticAgent, RewardScalingAgent):
    config: OnPolicyConfig

    @property
    def rollout_steps(self) -> int:
        return self.config.n_steps

    @property
    def memory_size(self) -> int:
        config, lstms = self.config, 2 if self.config.critic_lstm == "own" else 1
        vectors = 2 * config.lstm_layers * lstms if config.recurrent_cell == "lstm" else 1
        return vectors * config.memory_size if config.recurrent else 0

    @property
    def head_inputs(self) -> int:
        if self.config.recurrent and self.config.recurrent_cell == "lstm":
            return self.config.memory_size
        return self.encoded_size + self.memory_size

    def make_core(self, key: jax.Array) -> PyTree:
        config, sizes = self.config, (self.encoded_size, self.config.memory_size)
        if config.recurrent and config.recurrent_cell == "lstm":
            return make_lstms(*sizes, config.lstm_layers, config.critic_lstm, key=key)
        return make_gru(*sizes, key=key) if config.recurrent else None

    def with_sde(self, actor: PyTree) -> PyTree:
        config, features = self.config, self._sde_matrix[0]
        return state_dependent(
            actor, features, config.log_std_init, learns_features=False, expln=config.use_expln
        )

    @property
    def holds_noise(self) -> bool:
        return self.config.use_sde

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        if self.config.use_sde:
            return held_noise(key, shape, self._sde_matrix, self.config.sde_sample_freq)
        return super().noise(key, shape)

    def scale_rewards(
        self, state: AgentState, rollout: Transition
    ) -> tuple[AgentState, Transition]:
        """Apply `normalize_reward`, and move its statistics."""
        state = self.observe_rewards(state, rollout)
        return state, rollout._replace(reward=self.scaled(state, rollout.reward))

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
        if (given := flat.estimates) is not None:
            batch = batch._replace(log_prob=given.log_prob, value=given.value)
            batch = batch._replace(advantage=given.advantage, given_returns=given.returns)
        return batch, next_value

    def with_advantages(self, samples: RolloutBatch, advantage: jax.Array) -> RolloutBatch:
        """`samples` with these advantages. Another shape would broadcast in the loss, unseen."""
        if advantage.shape != samples.value.shape:
            raise UsageError(
                f"advantages must have the shape [T * N], here {samples.value.shape}, but has "
                f"{advantage.shape}."
            )
        return samples._replace(advantage=advantage) if samples.given_returns is None else samples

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

    def held_back(self, old: ActorCritic, new: ActorCritic, clock: Clock) -> ActorCritic:
        """`new`, the network after a gradient step, unless a critic that is new would mislead it.

        Then all but the critic stands still during `critic_warmup`, and gathers pace for as long.
        """
        if not self.task.warmup_budget:
            return new
        # In steps, so that a run which is given a larger budget does not warm up again.
        warmup = self.config.critic_warmup * float(self.task.warmup_budget)
        before = clock.step - float(self.rollout_steps * self.task.num_envs)
        pace = jnp.where(warmup > 0, jnp.clip(before / warmup - 1.0, 0.0, 1.0), 1.0)
        return optax.incremental_update(new, old, pace)._replace(critic=new.critic)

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

    @property
    def _sde_matrix(self) -> tuple[int, int]:
        if choices(space := self.task.action_space):
            raise UsageError(f"algo.use_sde needs Box actions, but the action space is {space}.")
        return (self.head_inputs, *self.config.hidden_sizes)[-1], self.num_outputs

    @property
    def _sequence_length(self) -> int:
        return min(self.config.sequence_length, self.config.n_steps)

    @property
    def _sequence_starts(self) -> np.ndarray:
        """Where the length does not divide the rollout, the last sequence overlaps another."""
        steps, length, count = self.config.n_steps, self._sequence_length, self.task.num_envs
        times = np.minimum(np.arange(0, steps, length), steps - length)
        return (count * times[:, None] + np.arange(count)[None]).ravel()

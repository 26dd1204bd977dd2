"""The contract between the driver and an algorithm."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.nn.encoders import Channels, EncoderSpec
from vibe_rl.options import Options, field_types, option
from vibe_rl.spaces.actions import ActionDecoder
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.goals import Goals
from vibe_rl.spaces.layout import Layout, packed, unpacked
from vibe_rl.spaces.masks import choices, never_empty
from vibe_rl.spaces.nested_actions import decoder_for, flat_space
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlgorithmConfig(Options):
    """An algorithm's hyperparameters, as a pytree whose leaves are the float fields.

    Floats are therefore traced and the rest is static: another learning rate is the same program.
    """

    section: ClassVar[str] = "algo"

    obs_keys: tuple[str, ...] = option((), "Keys of the observation to use; with none, all")

    @property
    def needs_goals(self) -> bool:
        """Whether the agent's `Task` must have the environment's `goals`."""
        return False

    def __init_subclass__(cls) -> None:
        def flatten(config: AlgorithmConfig) -> tuple[list[Any], tuple[Any, ...]]:
            kinds, values = field_types(cls), vars(config)
            traced = tuple(name for name in kinds if kinds[name] in (float, float | None))
            static = tuple((name, values[name]) for name in kinds if name not in traced)
            return [values[name] for name in traced], (traced, static)

        def unflatten(layout: tuple[Any, ...], leaves: Any) -> AlgorithmConfig:
            # Skips the checks: they ran on the host, and cannot run on tracers.
            config = object.__new__(cls)
            config.__dict__.update([*zip(layout[0], leaves, strict=True), *layout[1]])
            return config

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


@dataclasses.dataclass(frozen=True)
class Task:
    """What an agent knows of its environment and its run."""

    observation_space: Any
    action_space: Any
    num_envs: int = 1
    buffer_size: int = 1
    warmup_steps: int = 0
    masked: bool = False  # Whether the training environment gives action masks.
    obs_keys: tuple[str, ...] = ()
    encoder: EncoderSpec | None = None
    optimizer: Any = None  # An Optax optimiser that takes the place of the algorithm's own.
    goals: Goals | None = None  # In training, if the config `needs_goals`.
    slides_frames: bool = False  # Whether, in training, replay may be a `StackReplay`.
    warmup_budget: int = 0  # The run's first budget, if it began with a trained actor alone.

    def __hash__(self) -> int:  # Spaces compare equal, but have no hash.
        return hash((self.action_space.shape, self.num_envs, self.masked, self.obs_keys))

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.observation_space, self.obs_keys)

    @functools.cached_property
    def flat_action_space(self) -> Any:
        """What the agent acts in. It differs from `action_space` only for a Dict or a Tuple."""
        return flat_space(self.action_space)

    @property
    def observation_spec(self) -> PyTree:
        """The shapes and dtypes of one observation, as a rollout holds it."""
        pairs = zip(self.layout.parts, self.layout.dtypes, strict=True)
        parts = [jax.ShapeDtypeStruct(part.space.shape, dtype) for part, dtype in pairs]
        mask = jax.ShapeDtypeStruct((sum(choices(self.action_space)),), bool)
        return packed(parts, mask if self.masked else None)


class Agent(eqx.Module):
    """Pure functions over explicit state. An agent sees no environment, device or file.

    Observations are opaque pytrees: read them with `features` and `action_mask`.
    """

    config: Any
    task: Task = eqx.field(static=True)

    gauges: ClassVar[tuple[str, ...]] = ()
    """The metrics that a log row gives as their latest value. The others are averaged."""
    actions: ClassVar[str] = "its own choice of"
    """The actions that `accepts` takes, in words."""

    info_extras: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    """The name and shape of each entry of `info` that rollouts carry, in float32, as `extras`."""

    offline: ClassVar[bool] = False
    """Whether its rollouts are logged steps, drawn at random and without their outcomes."""

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        """Whether the algorithm can act in this `flat_action_space`. If not, it is refused."""
        return True

    @property
    def rollout_steps(self) -> int:
        """T: the steps that each environment takes between two calls of `update`."""
        return 1

    @property
    def min_budget(self) -> int:
        """The fewest environment steps that make one batch."""
        return self.rollout_steps * self.task.num_envs

    @property
    def memory_size(self) -> int:
        """The floats that the agent carries from step to step. An episode starts with zeros."""
        return 0

    @property
    def holds_noise(self) -> bool:
        """Whether `noise` ties a rollout's steps together, so it is never drawn step by step."""
        return False

    @property
    def update_cost(self) -> Cost | None:
        """The size of a gradient step. Where it is known to be small, a run keeps to one thread."""
        return None

    @property
    def unused_settings(self) -> tuple[str, ...]:
        """The config's fields that have no effect on this task. A run warns of them."""
        return ()

    def check(self) -> None:
        """Raise `UsageError` if the config does not suit the task."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> AgentState:
        """The state before any learning."""

    @abc.abstractmethod
    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> PyTree:
        """The random numbers for `shape` actions. A rollout draws them all at once, up front."""

    @abc.abstractmethod
    def act(
        self, policy: PyTree, memory: jax.Array | None, obs: PyTree, noise: PyTree
    ) -> tuple[jax.Array, jax.Array | None]:
        """Actions for observations [N, ...], and the next memory. Without noise they are greedy."""

    @abc.abstractmethod
    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        """Learn from a rollout [T, N]. The metrics are single numbers, and are logged.

        Where one named `updates` is 0, nothing was learned, and the others are left out of means.
        """

    @property
    def held_out(self) -> float:
        """For an offline agent, the share of the logged steps that only `validate` sees."""
        return 0.0

    def validate(self, policy: PyTree, rollout: Transition) -> Metrics:
        """Single numbers that say how well `policy` does on steps that it never learns from."""
        return {}

    def sample_policy(
        self, policy: PyTree, memory: jax.Array | None, obs: PyTree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """Like `act`, with actions drawn at random. A trained policy samples through it."""
        return self.act(policy, memory, obs, self.noise(key, (len(unpacked(obs).parts[0]),)))

    def policy_outputs(
        self, policy: PyTree, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        """What a trained policy can tell of observations. By default, that is nothing."""
        return PolicyOutputs()

    @property
    def action_decoder(self) -> ActionDecoder:
        """The way from the actions of `act` to members of the action space."""
        return decoder_for(self.task.action_space)

    @property
    def scales_rewards(self) -> bool:
        """Whether the agent's values are in other units than the environment's rewards."""
        return False

    @property
    def warm_start_sources(self) -> dict[str, str]:
        """For each dotted path of the state that a warm start fills, its path in the source."""
        return {"policy": "policy"}

    def cut_episodes(self, state: AgentState) -> AgentState:
        """Forget the unfinished episodes, because the environments are about to be reset."""
        return state

    def review(self, metrics: dict[str, np.ndarray]) -> None:
        """See a chunk's metrics on the host, before they are logged. It may raise, or drop some."""

    def blank_memory(self, count: int) -> Any:
        """Zeros [count, memory_size], or None for an agent without memory."""
        return np.zeros((count, self.memory_size), np.float32) if self.memory_size else None

    def exploring_memory(self, count: int) -> Any:
        """The memory that training starts from. It may hold what only exploration needs."""
        return self.blank_memory(count)

    @property
    def num_features(self) -> int:
        """The width of what `features` gives."""
        return sum(flat_size(part.space) for part in self.task.layout.parts)

    def features(self, obs: PyTree) -> jax.Array:
        """Observations [B, ...] as float32 [B, num_features]."""
        return Channels.of(self.task.layout, images=False).split(obs).vector  # type: ignore[return-value]

    def action_mask(self, obs: PyTree) -> jax.Array | None:
        """The allowed options [B, A], or None if there is no mask. No choice is left empty."""
        mask = unpacked(obs).mask
        return None if mask is None else never_empty(mask, self.task.action_space, jnp)

    def acting_mask(self, policy: PyTree, obs: PyTree) -> jax.Array | None:
        """The mask that `act` obeys."""
        return self.action_mask(obs)


def state_shapes(agent: Agent) -> AgentState:
    """The shapes that `init` gives. As in training, the config's floats are traced."""
    key = jax.ShapeDtypeStruct((2,), np.uint32)
    return jax.eval_shape(lambda agent, key: agent.init(key), agent, key)


def choose_actions(
    agent: Agent, policy: PyTree, memory: Any, obs: PyTree, key: Any
) -> tuple[jax.Array, Any]:
    """A trained policy's actions and next memory: sampled with a key, and greedy without."""
    if key is None:
        return agent.act(policy, memory, obs, None)
    return agent.sample_policy(policy, memory, obs, key)

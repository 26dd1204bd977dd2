"""The contract between the driver and an algorithm."""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax

from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.options import Options, field_types
from vibe_rl.spaces import Space, features, flat_size
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlgorithmConfig(Options):
    """An algorithm's hyperparameters, as a pytree whose leaves are the float fields.

    Floats are therefore traced and the rest is static: another learning rate is the same program.
    """

    section: ClassVar[str] = "algo"

    def __init_subclass__(cls) -> None:
        def flatten(config: AlgorithmConfig) -> tuple[list[Any], tuple[Any, ...]]:
            kinds = field_types(cls)
            traced = tuple(name for name in kinds if kinds[name] in (float, float | None))
            static = tuple((name, getattr(config, name)) for name in kinds if name not in traced)
            return [getattr(config, name) for name in traced], (traced, static)

        def unflatten(layout: tuple[Any, ...], leaves: Any) -> AlgorithmConfig:
            # Skips the checks: they ran on the host, and cannot run on tracers.
            config = object.__new__(cls)
            config.__dict__.update([*zip(layout[0], leaves, strict=True), *layout[1]])
            return config

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


@dataclasses.dataclass(frozen=True)
class Task:
    """What an agent knows of its environment and its run."""

    observation_space: Space
    action_space: Space
    num_envs: int = 1
    buffer_size: int = 1
    warmup_steps: int = 0

    def __hash__(self) -> int:  # Spaces compare equal, but have no hash.
        return hash((self.observation_space.shape, self.action_space.shape, self.num_envs))


class Agent(eqx.Module):
    """Pure functions over explicit state. An agent sees no environment, device or file."""

    config: Any
    task: Task = eqx.field(static=True)

    # The metrics that a log row gives as their latest value. The others are averaged.
    gauges: ClassVar[tuple[str, ...]] = ()

    @property
    @abc.abstractmethod
    def rollout_steps(self) -> int:
        """T: the steps that each environment takes between two calls of `update`."""

    @property
    def min_budget(self) -> int:
        """The fewest environment steps that make one batch."""
        return self.rollout_steps * self.task.num_envs

    @abc.abstractmethod
    def check(self) -> None:
        """Raise `UsageError` if the config does not suit the task."""

    @abc.abstractmethod
    def init(self, key: jax.Array) -> AgentState: ...

    @abc.abstractmethod
    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """The random numbers for `shape` actions. A rollout draws them all at once, up front."""

    @abc.abstractmethod
    def act(self, policy: PyTree, obs: jax.Array, noise: jax.Array | None) -> jax.Array:
        """Actions for raw observations [N, ...]. Without noise they are greedy."""

    @abc.abstractmethod
    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        """Learn from a rollout [T, N]. The metrics count the gradient steps as `updates`."""

    def cut_episodes(self, state: AgentState) -> AgentState:
        """Forget the unfinished episodes, because the environments are about to be reset."""
        return state

    def new_normalizer(self) -> RunningMoments | None:
        size = flat_size(self.task.observation_space)
        return RunningMoments.create((size,)) if self.config.normalize_obs else None

    def inputs(self, normalizer: RunningMoments | None, obs: jax.Array) -> jax.Array:
        """Raw observations [B, ...] as network inputs [B, D]."""
        x = features(self.task.observation_space, obs)
        return x if normalizer is None else normalizer.normalize(x)

    def observe(self, normalizer: RunningMoments | None, obs: jax.Array) -> RunningMoments | None:
        """The normaliser after it has seen raw observations [B, ...]."""
        return None if normalizer is None else normalizer.update(self.inputs(None, obs))


def merge_time(rollout: PyTree) -> PyTree:
    """[T, N, ...] as [T * N, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)

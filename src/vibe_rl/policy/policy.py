"""A trained policy as a plain function of observations."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.base import Agent, Task
from vibe_rl.errors import UsageError
from vibe_rl.spaces import ActionDecoder, Space, array_spec
from vibe_rl.types import PyTree


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a policy comes from: enough to evaluate it as its run did."""

    env_id: str = ""  # Empty for an environment that was given as an object.
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    step: int = 0
    seed: int = 0
    eval_episodes: int = 10
    eval_max_steps: int | None = None


@functools.lru_cache(maxsize=16)
def _greedy(kind: type[Agent], config: Any, task: Task, tree: Any) -> Callable[..., jax.Array]:
    """Policies of one shape share their compiled code."""
    agent = kind(config, task)
    return jax.jit(lambda leaves, obs: agent.act(jax.tree.unflatten(tree, leaves), obs, None))


class Policy:
    """Takes a raw observation, or a batch, and gives the greedy action in the environment's space.

    It can also be called inside `jax.jit` and `jax.vmap`. `train` and `load_policy` make policies.
    """

    def __init__(self, agent: Agent, weights: PyTree, origin: Origin) -> None:
        self._agent, self._weights, self._origin = agent, weights, origin
        self._leaves, tree = jax.tree.flatten(jax.device_put(weights))
        self._act = _greedy(type(agent), agent.config, agent.task, tree)
        self._decode = ActionDecoder(self.action_space)
        self._spec = array_spec(self.observation_space)

    @property
    def observation_space(self) -> Space:
        return self._agent.task.observation_space

    @property
    def action_space(self) -> Space:
        return self._agent.task.action_space

    def __call__(self, obs: Any) -> Any:
        traced = isinstance(obs, jax.core.Tracer)
        obs = jnp.asarray(obs, self._spec.dtype) if traced else self._checked(obs)
        single = obs.shape == self._spec.shape
        if not single and obs.shape[1:] != self._spec.shape:
            raise UsageError(
                f"The policy takes an observation of shape {self._spec.shape}, or a batch of "
                f"them, but got shape {obs.shape}."
            )
        actions = self._act(self._leaves, obs[None] if single else obs)
        actions = self._decode(actions if traced else np.asarray(actions))
        if not single:
            return actions
        whole = isinstance(self.action_space, Discrete) and not traced
        return int(actions[0]) if whole else actions[0, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file that `load_policy` reads."""
        from vibe_rl.policy.file import write_policy

        write_policy(path, self._agent, self._weights, self._origin)

    def __repr__(self) -> str:
        return (
            f"Policy({type(self._agent).__name__}, {self.observation_space}, {self.action_space})"
        )

    def _checked(self, obs: Any) -> np.ndarray:
        try:
            array = np.asarray(obs, self._spec.dtype)
        except (TypeError, ValueError, OverflowError):
            raise UsageError(
                f"The policy takes a member of {self.observation_space}, but got {obs!r:.80}."
            ) from None
        space = self.observation_space
        if isinstance(space, Discrete):
            if ((array < space.start) | (array >= space.start + space.n)).any():
                raise UsageError(f"The observation {obs!r:.80} is not in {space}.")
        elif not np.isfinite(array).all():
            raise UsageError("The observation holds a NaN or an infinity.")
        return array

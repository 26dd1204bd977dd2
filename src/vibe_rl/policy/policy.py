"""A trained policy as a plain function of observations."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.base import Agent, Task
from vibe_rl.errors import UsageError
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.spaces.actions import ActionDecoder
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a policy comes from: enough to evaluate it as its run did."""

    env_id: str = ""  # Empty for an environment that was given as an object.
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    step: int = 0
    seed: int = 0
    eval_episodes: int = 10
    eval_max_steps: int | None = None
    frame_stack: int = 1  # The policy's observation space is already the stacked one.


class Parts(NamedTuple):
    agent: Agent
    weights: PyTree
    origin: Origin


@functools.lru_cache(maxsize=16)
def _greedy(kind: type[Agent], config: Any, task: Task, tree: Any) -> Callable[..., Any]:
    """Policies of one shape share their compiled code."""
    agent = kind(config, task)

    def act(leaves: list[jax.Array], memory: Any, obs: PyTree) -> tuple[jax.Array, Any]:
        return agent.act(jax.tree.unflatten(tree, leaves), memory, obs, None)

    return jax.jit(act)


class Policy:
    """Takes a raw observation, or a batch, and gives the greedy action in the environment's space.

    It can also be called inside `jax.jit` and `jax.vmap`. `train` and `load_policy` make policies.
    """

    def __init__(self, agent: Agent, weights: PyTree, origin: Origin) -> None:
        self._agent, self._weights, self._origin = agent, weights, origin
        self._leaves, tree = jax.tree.flatten(jax.device_put(weights))
        self._act = _greedy(type(agent), agent.config, agent.task, tree)
        self._decode = ActionDecoder(self.action_space)
        self._warned: set[str] = set()

    @property
    def observation_space(self) -> Any:
        """The space of one observation. With `runner.frame_stack`, it is that of the stack."""
        return self._agent.task.observation_space

    @property
    def action_space(self) -> Any:
        """The environment's own action space."""
        return self._agent.task.action_space

    def __call__(self, obs: Any, action_mask: Any = None) -> Any:
        """The action. Without `action_mask`, a mask under that key of `obs` applies, if any."""
        if self._agent.memory_size:
            self._warn_once(
                "This policy has memory, but a plain call acts as at an episode's first step. "
                "Carry it with: action, memory = policy.step(obs, memory)"
            )
        return self.step(obs, action_mask=action_mask)[0]

    def step(self, obs: Any, memory: Any = None, action_mask: Any = None) -> tuple[Any, Any]:
        """The action, and the memory for the next step. It is None for a policy that has none.

        Start each episode with None or, for one row of a batch, with zeros.
        """
        traced = any(
            isinstance(leaf, jax.core.Tracer)
            for value in (*self._agent.task.layout.pick(obs), memory, action_mask)
            for leaf in (value if isinstance(value, list | tuple) else (value,))
        )
        xp = jnp if traced else np
        batch, single = checked_batch(self._agent.task, obs, action_mask, xp)
        if self._agent.task.masked and unpacked(batch).mask is None:
            self._warn_once(
                "This policy was trained with action masks, but got none, so it may choose any "
                "action. Pass action_mask."
            )
        count = len(unpacked(batch).parts[0])
        actions, memory = self._act(self._leaves, self._memory(memory, count, single, xp), batch)
        actions = self._decode(xp.asarray(actions))
        memory = None if memory is None else xp.array(memory)
        if not single:
            return actions, memory
        whole = isinstance(self.action_space, Discrete) and not traced
        memory = None if memory is None else memory.reshape(-1)
        return int(actions[0]) if whole else actions[0, ...], memory

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file that `load_policy` reads."""
        from vibe_rl.policy.file import write_policy

        write_policy(path, self._agent, self._weights, self._origin)

    def __repr__(self) -> str:
        return (
            f"Policy({type(self._agent).__name__}, {self.observation_space}, {self.action_space})"
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def _memory(self, memory: Any, count: int, single: bool, xp: Any) -> Any:
        size = self._agent.memory_size
        if memory is None:
            return self._agent.blank_memory(count)
        if not size or np.shape(memory) != ((size,) if single else (count, size)):
            raise UsageError(
                f"memory has shape {np.shape(memory)}. Pass None, or what the last call of step "
                "returned for as many observations."
            )
        return xp.asarray(memory, np.float32).reshape(count, size)


def parts_of(policy: Policy) -> Parts:
    """What a policy is made of. It is for the library's own use, so `Policy` does not show it."""
    return Parts(policy._agent, policy._weights, policy._origin)

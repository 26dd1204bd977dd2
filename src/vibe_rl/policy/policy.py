"""A trained policy as a plain function of observations."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.base import Agent, Task, choose_actions
from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.policy import inspection
from vibe_rl.policy.arguments import checked_actions, checked_batch, checked_key
from vibe_rl.policy.file import Origin, Parts, policy_file, read_policy, write_policy
from vibe_rl.spaces.layout import is_nested, unpacked
from vibe_rl.spaces.nested_actions import member
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")


@functools.lru_cache(maxsize=64)
def _compiled(
    function: Callable[..., Any], kind: type[Agent], config: Any, task: Task, tree: Any
) -> Callable[..., Any]:
    """`function(agent, weights, ...)` of flat weights. Policies of one shape share its code."""
    agent = kind(config, task)
    return jax.jit(lambda leaves, *args: function(agent, jax.tree.unflatten(tree, leaves), *args))


class _Call(NamedTuple):
    """A caller's arguments, as a batch."""

    memory: Any
    obs: PyTree
    single: bool
    xp: Any  # jnp under a trace, or np.


class Policy:
    """Takes a raw observation, or a batch, and gives an action in the environment's space.

    Every method also works inside `jax.jit` and `jax.vmap`. A policy can be pickled and copied.
    `train` and `load_policy` make policies.
    """

    def __init__(self, agent: Agent, weights: PyTree, origin: Origin) -> None:
        self._agent, self._weights, self._origin = agent, weights, origin
        self._leaves, self._tree = jax.tree.flatten(jax.device_put(weights))
        self._programs: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._decode = agent.action_decoder
        self._warned: set[str] = set()
        self._rng, self._seeded = np.random.default_rng(), False

    @property
    def observation_space(self) -> Any:
        """The space of one observation. With `runner.frame_stack`, it is that of the stack."""
        return self._agent.task.observation_space

    @property
    def action_space(self) -> Any:
        """The environment's own action space."""
        return self._agent.task.action_space

    def __call__(
        self, obs: Any, action_mask: Any = None, *, deterministic: bool = True, key: Any = None
    ) -> Any:
        """The greedy action or, if not `deterministic`, a sampled one.

        Without `action_mask`, a mask under that key of `obs` applies, if any. Samples come from
        the policy's own generator, or from a JAX `key`, which `jax.jit` requires.
        """
        if self._agent.memory_size:
            self._warn_once(
                "This policy has memory, but a plain call acts as at an episode's first step. "
                "Carry it with: action, memory = policy.step(obs, memory)"
            )
        return self.step(obs, action_mask=action_mask, deterministic=deterministic, key=key)[0]

    def step(
        self,
        obs: Any,
        memory: Any = None,
        action_mask: Any = None,
        *,
        deterministic: bool = True,
        key: Any = None,
    ) -> tuple[Any, Any]:
        """The action, and the memory for the next step. It is None for a policy that has none.

        Start each episode with None or, for one row of a batch, with zeros.
        """
        call = self._checked(obs, memory, action_mask, key)
        traced, key = call.xp is jnp, checked_key(key, deterministic, traced=call.xp is jnp)
        if key is None and not deterministic:
            key = self._rng.integers(2**32, size=2, dtype=np.uint32)
        actions, memory = self._run(choose_actions, call, key)
        actions = self._decode(call.xp.asarray(actions))
        memory = None if memory is None else call.xp.array(memory)
        if not call.single:
            return actions, memory
        whole = isinstance(self.action_space, Discrete) and not traced
        memory = None if memory is None else memory.reshape(-1)
        if is_nested(self.action_space):
            return member(actions, 0), memory
        return int(actions[0]) if whole else actions[0, ...], memory

    def seed(self, seed: int) -> None:
        """Make the sampled actions from here on repeat."""
        self._rng, self._seeded = np.random.default_rng(whole_number("seed", seed, 0)), True

    def probabilities(self, obs: Any, action_mask: Any = None, *, memory: Any = None) -> Any:
        """The chance of sampling each option, in the order of a mask. A forbidden one has 0.

        For a policy with memory, pass what `step` would get beside `obs`, here and below.
        """
        return self._result(inspection.probabilities, self._checked(obs, memory, action_mask))

    def log_prob(
        self, obs: Any, action: Any, action_mask: Any = None, *, memory: Any = None
    ) -> Any:
        """The log-probability of `action`. For a Box, it is a density in the space's own units."""
        call = self._checked(obs, memory, action_mask, action)
        count = None if call.single else len(unpacked(call.obs).parts[0])
        actions = checked_actions(self._agent, action, count, call.xp)
        return self._result(inspection.log_prob, call, actions)

    def value(self, obs: Any, action_mask: Any = None, *, memory: Any = None) -> Any:
        """The discounted return that the critic expects, or the Q-value of the greedy action."""
        if self._agent.scales_rewards:
            self._warn_once(
                "This policy was trained with algo.normalize_reward, so its values are in the "
                "units of the scaled rewards."
            )
        return self._result(inspection.value, self._checked(obs, memory, action_mask))

    def q_values(self, obs: Any, action_mask: Any = None, *, memory: Any = None) -> Any:
        """The value of each Discrete action. A forbidden one has minus infinity."""
        return self._result(inspection.q_values, self._checked(obs, memory, action_mask))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file that `load_policy` reads."""
        write_policy(path, self._agent, self._weights, self._origin)

    def __repr__(self) -> str:
        return (
            f"Policy({type(self._agent).__name__}, {self.observation_space}, {self.action_space})"
        )

    def __getstate__(self) -> bytes:
        import cloudpickle  # The user's encoder or network may hold lambdas and local classes.

        # Copies of a policy that was never seeded, as in workers, must not all sample alike.
        rng = self._rng if self._seeded else None
        return cloudpickle.dumps((self._agent, jax.device_get(self._weights), self._origin, rng))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        *parts, rng = cloudpickle.loads(state)
        Policy.__init__(self, *parts)
        if rng is not None:
            self._rng, self._seeded = rng, True

    def _checked(self, obs: Any, memory: Any, mask: Any, other: Any = None) -> _Call:
        task = self._agent.task
        values = [*task.layout.pick(obs), memory, mask, other]
        if is_nested(task.action_space):
            values += jax.tree.leaves((mask, other))
        traced = any(
            isinstance(leaf, jax.core.Tracer)
            for value in values
            for leaf in (value if isinstance(value, list | tuple) else (value,))
        )
        xp = jnp if traced else np
        batch, single = checked_batch(task, obs, mask, xp)
        if task.masked and unpacked(batch).mask is None:
            guesses = getattr(self._weights, "mask_model", None) is not None
            result = "guesses one from the observation" if guesses else "may choose any action"
            self._warn_once(
                f"This policy was trained with action masks, but got none, so it {result}. Pass "
                "action_mask."
            )
        count = len(unpacked(batch).parts[0])
        return _Call(self._memory(memory, count, single, xp), batch, single, xp)

    def _run(self, function: Callable[..., Any], call: _Call, *args: Any) -> Any:
        if function not in self._programs:
            agent = self._agent
            parts = type(agent), agent.config, agent.task, self._tree
            self._programs[function] = _compiled(function, *parts)
        return self._programs[function](self._leaves, call.memory, call.obs, *args)

    def _result(self, function: Callable[..., Any], call: _Call, *args: Any) -> Any:
        result = call.xp.array(self._run(function, call, *args))
        return result[0] if call.single else result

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


def load_policy(path: str | os.PathLike[str], *, encoder: Any = None) -> Policy:
    """Load a policy file, or the final policy of a run directory.

    A file holds weights and no code, so one trained with an `encoder` needs it again.
    """
    return Policy(*read_policy(policy_file(path), encoder))


def parts_of(policy: Policy) -> Parts:
    """What a policy is made of. It is for the library's own use, so `Policy` does not show it."""
    return Parts(policy._agent, policy._weights, policy._origin)

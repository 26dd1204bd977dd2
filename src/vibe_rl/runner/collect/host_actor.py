"""Chooses actions in the host loop, where the cost of a call outweighs that of a small network."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from vibe_rl.accel.in_numpy import in_numpy
from vibe_rl.algorithms.base import Agent
from vibe_rl.env.host.play import Act
from vibe_rl.types import PyTree

Leaves = list[jax.Array]

# A shorter rollout repays neither a call that draws its noise nor copying the weights to NumPy.
LONG_ROLLOUT = 8


class HostActor:
    """State crosses into compiled code as flat lists, as walking a pytree costs more than `act`.

    `policy` holds shapes. This process acts for the environments `own`.
    """

    def __init__(self, agent: Agent, policy: PyTree, own: slice) -> None:
        self._own = own
        self._agent_tree, self._policy_tree = map(jax.tree.structure, (agent, policy))
        self._shape = agent.rollout_steps, agent.task.num_envs
        self._draws_at_once = agent.rollout_steps >= LONG_ROLLOUT or agent.holds_noise
        self._draw_rollout = jax.jit(lambda key, floats: self._draw(key, floats, self._shape))
        self._compiled = jax.jit(self._draw_and_act)
        self._compiled_act, self.in_numpy = jax.jit(self._act), None
        if agent.rollout_steps >= LONG_ROLLOUT:
            count = own.stop - own.start
            floats = np.array(jax.tree.leaves(agent), np.float32)
            noise = self._draw_rollout.eval_shape(np.zeros(2, np.uint32), floats)[0]
            one = agent.task.observation_spec
            obs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), one)
            noise = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), noise)
            fixed = jax.tree.leaves(policy), floats
            self.in_numpy = in_numpy(self._act, fixed, agent.exploring_memory(count), obs, noise)

    def for_rollout(self, policy: Leaves, floats: jax.Array, key: jax.Array) -> Act:
        if self._draws_at_once:  # The noise is the same in NumPy and in compiled code.
            noise, act = self._noise(key, floats), functools.partial(self._step, (policy, floats))
            if self.in_numpy is not None:
                act = self.in_numpy.bind((policy, floats))  # type: ignore[assignment]
            return lambda memory, obs: act(memory, obs, next(noise))

        def compiled(memory: Any, obs: PyTree) -> tuple[np.ndarray, Any]:
            nonlocal key
            action, memory, key = self._compiled((policy, floats), memory, obs, key)
            return np.asarray(action), memory

        return compiled

    def on_host(self, policy: Leaves, floats: jax.Array, key: jax.Array) -> PyTree:
        """What `in_numpy` binds and the noise of one rollout, for other processes to act with.

        Both are flat, since a class that holds them may be one that cannot be imported there.
        """
        noise = jax.tree.leaves(self._draw_rollout(key, floats)[0])
        return jax.tree.map(np.asarray, ((policy, floats), noise))

    def _step(self, *args: Any) -> tuple[np.ndarray, Any]:
        action, memory = self._compiled_act(*args)
        return np.asarray(action), memory

    def _noise(self, key: jax.Array, floats: jax.Array) -> Iterator[PyTree]:
        while True:  # Steps that environments spend on a reset make a rollout longer.
            noise, key = self._draw_rollout(key, floats)
            leaves, tree = jax.tree.flatten(noise)
            rows = list(map(np.asarray, leaves))
            for step in range(self._shape[0]):
                yield jax.tree.unflatten(tree, [row[step] for row in rows])

    def _draw(self, key: jax.Array, floats: jax.Array, shape: tuple[int, ...]) -> PyTree:
        """Noise is drawn for all environments, so that each gets the same in any process."""
        key, noise_key = jax.random.split(key)
        noise = jax.tree.unflatten(self._agent_tree, list(floats)).noise(noise_key, shape)
        own = *[slice(None)] * (len(shape) - 1), self._own
        return jax.tree.map(lambda x: x[own], noise), key

    def _act(self, fixed: tuple[Leaves, Any], memory: Any, obs: PyTree, noise: PyTree) -> PyTree:
        policy, floats = fixed
        agent = jax.tree.unflatten(self._agent_tree, [floats[at] for at in range(len(floats))])
        return agent.act(jax.tree.unflatten(self._policy_tree, policy), memory, obs, noise)

    def _draw_and_act(
        self, fixed: tuple[Leaves, Any], memory: Any, obs: PyTree, key: jax.Array
    ) -> PyTree:
        noise, key = self._draw(key, fixed[1], self._shape[1:])
        return *self._act(fixed, memory, obs, noise), key

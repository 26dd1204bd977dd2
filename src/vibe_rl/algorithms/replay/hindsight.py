"""Hindsight replay (Andrychowicz et al. 2017): a failure is a success at some other goal."""

import dataclasses
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.loops import episode_sums
from vibe_rl.algorithms import losses
from vibe_rl.algorithms.replay.base import ReplayWrapper
from vibe_rl.algorithms.replay.ring import RingReplay
from vibe_rl.spaces.goals import Goals
from vibe_rl.spaces.layout import unpacked
from vibe_rl.trees import take_rows
from vibe_rl.types import Transition

Strategy = Literal["future", "final", "episode"]


class HindsightReplay(ReplayWrapper):
    """Gives some of the drawn steps a goal that their episode achieved, and the reward for it.

    Each step knows its episode and its place in it, so choosing a goal costs O(1).
    """

    inner: RingReplay
    episode_of: jax.Array
    """For each slot, where its episode is in `lengths`."""
    age: jax.Array
    """For each slot, the steps before it in its episode."""
    lengths: jax.Array
    """Of the episodes, so far. Those of one environment lie N apart, in a ring."""
    open_episode: jax.Array
    """[N], the `episode_of` of each environment's next step."""
    open_length: jax.Array
    share: jax.Array
    """The chance that a drawn step gets another goal."""
    strategy: Strategy = eqx.field(static=True)
    goals: Goals = eqx.field(static=True)

    @classmethod
    def around(cls, inner: RingReplay, goals: Any, strategy: Strategy, share: float) -> Self:
        """For an `inner` that is still empty."""
        count = inner.num_envs
        sizes = inner.capacity, inner.capacity, (inner.capacity // count + 2) * count, count
        episode_of, age, lengths, open_length = (jnp.zeros(size, jnp.int32) for size in sizes)
        arrays = episode_of, age, lengths, jnp.arange(count, dtype=jnp.int32), open_length
        return cls(inner, *arrays, jnp.asarray(share, jnp.float32), strategy, goals)

    def add(self, rollout: Transition) -> Self:
        slots, ended = self.slots_for(rollout), rollout.ended.astype(jnp.int32)
        counts, open_length = episode_sums(jnp.ones_like(ended), rollout.ended, self.open_length)
        episodes = self._later(self.open_episode[None], jnp.cumsum(ended, axis=0) - ended).ravel()
        return dataclasses.replace(
            super().add(rollout),
            episode_of=self.episode_of.at[slots].set(episodes),
            age=self.age.at[slots].set(counts.ravel() - 1),
            lengths=self.lengths.at[episodes].set(0).at[episodes].max(counts.ravel()),
            open_episode=self._later(self.open_episode, ended.sum(axis=0)),
            open_length=open_length,
        )

    def get(
        self, indices: jax.Array, n_step: int = 1, gamma: float = 1.0, key: Any = None
    ) -> tuple[Transition, jax.Array]:
        coin, die = jax.random.uniform(key, (2, len(indices)))
        achieved = unpacked(self.inner.data.next_obs).parts[self.goals.achieved]
        goal = achieved[self._goal_slots(indices, die)]
        rows, used = self.episode(indices, n_step)
        steps = take_rows(self.inner.data, rows.ravel())
        chosen, goal = jnp.tile(coin < self.share, n_step), jnp.concatenate([goal] * n_step)
        steps = jax.tree.map(
            lambda new, old: jnp.where(chosen.reshape(-1, *[1] * (old.ndim - 1)), new, old),
            self._aimed_at(goal, steps),
            steps,
        )
        steps = jax.tree.map(lambda x: x.reshape(*rows.shape, *x.shape[1:]), steps)
        return losses.n_step(steps, used, gamma)

    def cut_episodes(self) -> Self:
        return dataclasses.replace(
            super().cut_episodes(),
            open_episode=self._later(self.open_episode, self.open_length > 0),
            open_length=jnp.zeros_like(self.open_length),
        )

    def _goal_slots(self, indices: jax.Array, uniform: jax.Array) -> jax.Array:
        """Steps of the same episodes, whose outcomes become the goals."""
        ring, age = self.inner, self.age[indices]
        last = self.lengths[self.episode_of[indices]] - 1 - age
        older = ring.size - 1 - (ring.position - 1 - indices) % ring.capacity
        earliest = -jnp.minimum(age, older // ring.num_envs)  # The start may be overwritten.
        first: Any = {"future": 0, "final": last, "episode": earliest}[self.strategy]
        offset = jnp.minimum(first + (uniform * (last + 1 - first)).astype(jnp.int32), last)
        return (indices + offset * ring.num_envs) % ring.capacity

    def _aimed_at(self, goal: jax.Array, steps: Transition) -> Transition:
        # One call asks about both goals. What no goal explains, such as a crash, stays.
        parts = unpacked(steps.next_obs).parts
        achieved = jnp.concatenate([parts[self.goals.achieved]] * 2)
        rewards, ends = self.goals.outcome(
            achieved, jnp.concatenate([goal, parts[self.goals.desired]])
        )
        (new, old), terminated = jnp.split(rewards, 2), steps.terminated
        if ends is not None:
            ends_now, ended = jnp.split(ends, 2)
            terminated = ends_now | (terminated & ~ended)
        return steps._replace(
            obs=self.goals.aimed(steps.obs, goal),
            next_obs=self.goals.aimed(steps.next_obs, goal),
            reward=new + (steps.reward - old),
            terminated=terminated,
        )

    def _later(self, episodes: jax.Array, count: jax.Array) -> jax.Array:
        return (episodes + count * self.inner.num_envs) % len(self.lengths)

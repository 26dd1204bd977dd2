"""Greedy evaluation. Every episode has its own start and runs to its end, so none is favoured."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.env.pools import Pool
from vibe_rl.errors import UsageError
from vibe_rl.runner.host_env import HostEnv, open_env
from vibe_rl.runner.jax_env import JaxEnv
from vibe_rl.seeding import Stream, stream_key, stream_seeds
from vibe_rl.spaces import ActionDecoder, array_spec
from vibe_rl.types import PyTree

__all__ = ["EvalMetrics", "evaluate", "jit_evaluate"]

log = logging.getLogger("vibe_rl")

DEFAULT_MAX_STEPS = 10_000
_HOST_ENVS = 5


class EvalMetrics(NamedTuple):
    mean_return: Any
    std_return: Any
    mean_length: Any


class Episodes(NamedTuple):
    returns: Any
    lengths: Any
    finished: Any  # False where `max_steps` cut the episode.

    def summary(self) -> EvalMetrics:
        return EvalMetrics(self.returns.mean(), self.returns.std(), self.lengths.mean())


def evaluate(
    act_fn: Callable[[Any, Any], Any],
    agent_state: Any,
    env: Any,
    env_params: Any = None,
    *,
    n_episodes: int = 10,
    max_steps: int = 1_000,
    rng: jax.Array,
) -> EvalMetrics:
    """Play `n_episodes` episodes, of at most `max_steps` steps, with `act_fn(agent_state, obs)`.

    `act_fn` takes one observation and returns a member of the action space. On a JAX environment
    it is traced, and the episodes run side by side.
    """
    if n_episodes < 1 or max_steps < 1:
        raise UsageError(
            f"n_episodes and max_steps must be at least 1, but are {n_episodes} and {max_steps}."
        )
    opened = open_env(env, env_params)
    if isinstance(opened, JaxEnv):
        act = jax.vmap(functools.partial(act_fn, agent_state))
        return _play_compiled(opened, act, n_episodes, max_steps, rng).summary()

    def act_each(batch: np.ndarray) -> np.ndarray:
        return np.array([act_fn(agent_state, obs) for obs in batch], opened.action_space.dtype)

    with contextlib.closing(opened):
        seeds = jax.random.randint(rng, (n_episodes,), 0, 2**31 - 1).tolist()
        return _play_on_host(opened.pool(1), act_each, seeds, max_steps).summary()


jit_evaluate = eqx.filter_jit(evaluate)
"""`evaluate`, compiled once for each `act_fn`, JAX environment and pair of counts."""


class Evaluator:
    """Scores an agent's policies, always on the same episodes, apart from training's randomness."""

    def __init__(
        self,
        env: JaxEnv | HostEnv,
        agent: Agent,
        *,
        episodes: int,
        max_steps: int | None,
        seed: int,
        subprocesses: bool = False,
    ) -> None:
        self._limit = max_steps or env.time_limit or DEFAULT_MAX_STEPS
        self._warn_of_cuts = max_steps is None and env.time_limit is None
        decode = ActionDecoder(env.action_space)
        if isinstance(env, JaxEnv):

            @jax.jit
            def compiled(policy: PyTree, key: jax.Array) -> Episodes:
                def act(obs: jax.Array) -> jax.Array:
                    return decode(agent.act(policy, obs, None))

                return _play_compiled(env, act, episodes, self._limit, key)

            self._play = lambda policy: compiled(policy, stream_key(seed, Stream.EVALUATE))
            return

        pool = env.pool(min(episodes, _HOST_ENVS), subprocesses=subprocesses)
        seeds = stream_seeds(seed, Stream.EVALUATE, episodes)
        dtype = array_spec(env.observation_space).dtype

        @functools.partial(jax.jit, static_argnums=0)
        def greedy(tree: Any, leaves: list[jax.Array], obs: jax.Array) -> jax.Array:
            return agent.act(jax.tree.unflatten(tree, leaves), obs, None)

        def on_host(policy: PyTree) -> Episodes:
            leaves, tree = jax.tree.flatten(policy)

            def act(obs: np.ndarray) -> np.ndarray:
                return decode(np.asarray(greedy(tree, leaves, obs.astype(dtype, copy=False))))

            return _play_on_host(pool, act, seeds, self._limit)

        self._play = on_host

    def __call__(self, policy: PyTree) -> EvalMetrics:
        returns, lengths, finished = jax.device_get(self._play(policy))
        if self._warn_of_cuts and not finished.all():
            self._warn_of_cuts = False
            log.warning(
                "Evaluation cut an episode at %d steps. Give the environment a time limit, or "
                "set runner.eval_max_steps.",
                self._limit,
            )
        summary = Episodes(returns.astype(np.float64), lengths, finished).summary()
        # Seven digits are all that float32 rewards hold.
        return EvalMetrics(*(float(f"{value:.7g}") for value in summary))


def _play_compiled(
    env: JaxEnv, act: Callable[[jax.Array], jax.Array], count: int, max_steps: int, key: jax.Array
) -> Episodes:
    reset_key, step_key = jax.random.split(key)
    spec = array_spec(env.action_space)

    def step(carry: PyTree) -> PyTree:
        time, obs, state, (returns, lengths, finished) = carry
        keys = jax.random.split(jax.random.fold_in(step_key, time), count)
        new = jax.vmap(env.step)(keys, state, act(obs).astype(spec.dtype))
        episodes = Episodes(
            returns + jnp.where(finished, 0.0, new.reward),
            lengths + ~finished,
            finished | new.terminated | new.truncated,
        )
        return time + 1, new.obs, new.state, episodes

    zeros = jnp.zeros(count, jnp.int32)
    episodes = Episodes(zeros.astype(jnp.float32), zeros, zeros.astype(bool))
    start = (jnp.int32(0), *jax.vmap(env.reset)(jax.random.split(reset_key, count)), episodes)
    return jax.lax.while_loop(lambda c: (c[0] < max_steps) & ~c[3].finished.all(), step, start)[3]


def _play_on_host(
    pool: Pool, act: Callable[[np.ndarray], np.ndarray], seeds: list[int], max_steps: int
) -> Episodes:
    """Plays in rounds of one episode for each environment."""
    count, rounds = pool.num_envs, []
    for first in range(0, len(seeds), count):
        batch = seeds[first : first + count]
        obs = pool.reset(batch + batch[:1] * (count - len(batch)))
        returns, lengths = np.zeros(count), np.zeros(count, int)
        finished = np.arange(count) >= len(batch)
        for _ in range(max_steps):
            new = pool.step(act(obs))
            obs = new.obs
            returns += np.where(finished, 0.0, new.reward)
            lengths += ~finished
            finished |= new.terminated | new.truncated
            if finished.all():
                break
        rounds.append((returns, lengths, finished))
    return Episodes(*(np.concatenate(part)[: len(seeds)] for part in zip(*rounds, strict=True)))

"""Scores a policy: a run's own with `Evaluator`, or any function with `evaluate`."""

import contextlib
import inspect
import logging
import operator
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.accel.kernels.threefry import fused_random_bits
from vibe_rl.algorithms.base import Agent, choose_actions
from vibe_rl.datasets.tape import Tape
from vibe_rl.env.host.global_random import global_generators_kept
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_env import HostEnv, open_env
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.compile.identity import agent_identity
from vibe_rl.runner.compile.programs import Program, shared
from vibe_rl.runner.episodes import (
    Actor,
    Episodes,
    EvalMetrics,
    Progress,
    play_compiled,
    play_on_host,
    warn_of_cuts,
)
from vibe_rl.runner.heartbeat import heartbeat
from vibe_rl.runner.report import short
from vibe_rl.seeding import Stream, stream_key, stream_seeds
from vibe_rl.spaces.layout import at_path, each_array, leaves, nested_like, unpacked
from vibe_rl.spaces.masks import never_empty
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")

DEFAULT_MAX_STEPS = 10_000
_HOST_ENVS = 5
_SUCCESS = ("success", "is_success")
# An `info` entry with one of these names would clash with a score, in the log or in `eval`.
_TAKEN = (
    *("return", "return_std", "length", "success_rate"),
    *("mean_return", "std_return", "mean_length", "episodes", "video"),
)


class Score(NamedTuple):
    """`EvalMetrics`, and the means of the numbers in the episodes' last `info`."""

    mean_return: float
    std_return: float
    mean_length: float
    info: dict[str, float]

    @property
    def metrics(self) -> EvalMetrics:
        return EvalMetrics(*self[:3])


def evaluate(
    act_fn: Callable[..., Any],
    agent_state: Any,
    env: Any,
    env_params: Any = None,
    *,
    n_episodes: int = 10,
    max_steps: int = 1_000,
    rng: jax.Array,
    obs_keys: Sequence[str] = (),
) -> EvalMetrics:
    """Play `n_episodes` episodes, of at most `max_steps` steps, with `act_fn(agent_state, obs)`.

    `act_fn` takes one observation and returns a member of the action space. On a JAX environment
    it is traced, and the episodes run side by side. If it has a parameter `action_mask`, that
    receives the environment's mask. With `obs_keys`, its observations hold only those keys.
    """
    if n_episodes < 1 or max_steps < 1:
        raise UsageError(
            f"n_episodes and max_steps must be at least 1, but are {n_episodes} and {max_steps}."
        )
    opened = open_env(env, env_params, obs_keys)
    passes_mask = opened.masked and _takes_mask(act_fn)

    def act_once(obs: PyTree) -> Any:
        parts, mask = unpacked(obs)
        options = {}
        if passes_mask:
            xp = np if isinstance(mask, np.ndarray) else jnp
            options["action_mask"] = never_empty(mask[None], opened.action_space, xp)[0]
        return act_fn(agent_state, opened.layout.nest(parts), **options)

    if isinstance(opened, JaxEnv):
        act: Actor = lambda _, obs: (jax.vmap(act_once)(obs), None)  # noqa: E731
        episodes = play_compiled(opened, act, None, n_episodes, max_steps, rng)
        warn_of_cuts(episodes.finished, max_steps, "max_steps")
        return episodes.summary()

    def act_each(_: None, batch: PyTree) -> tuple[np.ndarray, None]:
        count = len(unpacked(batch).parts[0])
        rows = (each_array(operator.itemgetter(index), batch) for index in range(count))
        actions, space = list(map(act_once, rows)), opened.action_space
        parts = (
            np.array([at_path(action, part.path) for action in actions], part.space.dtype)
            for part in leaves(space)
        )
        return nested_like(space, parts), None

    with contextlib.closing(opened):
        seeds = jax.random.randint(rng, (n_episodes,), 0, 2**31 - 1).tolist()
        episodes = play_on_host(
            opened.pool(opened.reader.team_size), act_each, None, seeds, max_steps, Progress()
        )
    warn_of_cuts(episodes.finished, max_steps, "max_steps")
    return episodes.summary()


def _takes_mask(act_fn: Callable[..., Any]) -> bool:
    try:
        return "action_mask" in inspect.signature(act_fn).parameters
    except (TypeError, ValueError):
        return False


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
        stochastic: bool = False,
        tape: Tape | None = None,
    ) -> None:
        self.compiled, self._episodes, self._warned = isinstance(env, JaxEnv), episodes, False
        self._limit = max_steps or env.time_limit or DEFAULT_MAX_STEPS
        if not (max_steps or self.compiled):  # A wrapper may have lengthened what the spec says.
            self._limit = max(self._limit, DEFAULT_MAX_STEPS)
        self._progress = Progress()
        decode = agent.action_decoder
        key = stream_key(seed, Stream.EVALUATE)
        sampling = stream_key(seed, Stream.SAMPLE) if stochastic else None
        if isinstance(env, JaxEnv):

            def play(agent: Agent, policy: PyTree, key: jax.Array, sampling: Any) -> Episodes:
                def act(carried: Any, obs: PyTree) -> tuple[jax.Array, Any]:
                    action, *carried = act_and_carry(agent, policy, carried[0], carried[1], obs)
                    return decode(action), carried

                carried = [agent.blank_memory(episodes), sampling]
                return play_compiled(env, act, carried, episodes, self._limit, key, tape)

            known_as = env.identity, agent_identity(agent), episodes, self._limit, stochastic
            compiled = Program(play, *known_as, None if tape else "no tape")
            run, prepare = (fused_random_bits()(entry) for entry in (compiled, compiled.prepare))
            self._play = lambda policy: run(agent, policy, key, sampling)
            self._prepare = lambda policy: prepare(agent, policy, key, sampling)
            return

        with global_generators_kept():
            pool = env.evaluation_pool(min(episodes, _HOST_ENVS), subprocesses=subprocesses)
        seeds = stream_seeds(seed, Stream.EVALUATE, episodes)
        self._act: Callable[..., Any] | None = None

        def on_host(policy: PyTree) -> Episodes:
            arrays, tree = jax.tree.flatten(jax.device_put((agent, policy)))
            compiled = self._act = self._act or shared(
                ("act", agent_identity(agent)), lambda: _flat_act(tree)
            )
            key = sampling  # It runs on from round to round, where the memory starts afresh.

            def act(memory: Any, obs: PyTree) -> tuple[np.ndarray, Any]:
                nonlocal key
                action, memory, key = compiled(
                    arrays, memory, key, agent.task.layout.for_device(obs)
                )
                return decode(np.asarray(action)), memory

            blank = agent.blank_memory(pool.num_envs)
            return play_on_host(pool, act, blank, seeds, self._limit, self._progress, tape)

        self._play, self._prepare = on_host, lambda policy: None

    def prepare(self, policy: PyTree) -> None:
        """Start compiling for policies like this one, beside whatever comes next."""
        self._prepare(policy)

    def __call__(self, policy: PyTree) -> Score:
        self._progress = Progress()
        with heartbeat(self._describe):
            returns, lengths, finished, info = jax.device_get(self._play(policy))
        if not self._warned:
            setting = "runner.eval_max_steps (--max-steps for eval)"
            self._warned = warn_of_cuts(finished, self._limit, setting)
        summary = Episodes(returns.astype(np.float64), lengths, finished, info).summary()
        mean, std, length = map(short, summary)
        return Score(mean, std, length, info_means(info))

    def _describe(self) -> str:
        if self.compiled:
            return f"Evaluating {self._episodes:,} episodes of up to {self._limit:,} steps"
        ended, steps = self._progress.episodes, self._progress.steps
        return f"Evaluating: {ended:,} of {self._episodes:,} episodes done, after {steps:,} steps"


def act_and_carry(agent: Agent, policy: PyTree, memory: Any, key: Any, obs: PyTree) -> PyTree:
    """Actions, the next memory and the next key. With no key, the actions are greedy."""
    key, now = (None, None) if key is None else jax.random.split(key)
    return *choose_actions(agent, policy, memory, obs, now), key


def _flat_act(tree: Any) -> Callable[..., Any]:
    return jax.jit(lambda leaves, *args: act_and_carry(*jax.tree.unflatten(tree, leaves), *args))


def info_means(info: dict[str, np.ndarray]) -> dict[str, float]:
    means, success = {}, next((name for name in _SUCCESS if name in info), None)
    for name, values in sorted(info.items()):
        given = values[np.isfinite(values)]
        if name == success:  # An episode that does not claim success has failed.
            means["success_rate"] = short(given.sum(dtype=np.float64) / len(values))
        elif len(given):
            mean = float(statistics.mean(given.tolist()))  # Exact, where all values are equal.
            label = f"info_{name}" if name in _TAKEN else name
            means[label] = short(mean) if given.dtype == np.float32 else mean
    return means

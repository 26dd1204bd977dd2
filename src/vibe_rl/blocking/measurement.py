"""Plays every method on the same requests, and counts those that it blocks."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from vibe_rl.blocking.methods import Method, open_methods
from vibe_rl.env.builtin.optical.baselines import BASELINES
from vibe_rl.env.builtin.optical.options import OpticalParams
from vibe_rl.env.options import replace_params
from vibe_rl.errors import UsageError
from vibe_rl.options import bounded_int, convert
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.seeding import Stream, stream_key
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")

RUNS = 20
DEFAULT_REQUESTS = 600_000
MAX_REQUESTS = 10**10
# A network needs several holding times to fill, and `load * cores` requests arrive in one.
_HOLDING_TIMES_TO_FILL = 5
_MIN_WARMUP = 3_000
_STEPS_AT_ONCE = 10_000  # Between two of these, Ctrl-C is heard.


class Blocking(NamedTuple):
    """The share of `requests` that were blocked, with its 95% confidence interval."""

    method: str
    load: float
    blocking: float
    ci_low: float
    ci_high: float
    requests: int


def measure_blocking(
    methods: Sequence[str | os.PathLike[str]] = tuple(BASELINES),
    *,
    env_id: str | None = None,
    loads: Sequence[float] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    requests: int = DEFAULT_REQUESTS,
    warmup: int | None = None,
    seed: int = 0,
    encoder: Any = None,
) -> list[Blocking]:
    """One result for each method at each load.

    Args:
        methods: Names of baselines, run directories, their parents, and policy files.
        env_id: By default the first run's environment, or else NSFNET.
        loads: In Erlang. By default the environment's own.
        env_kwargs: Options for the environment, on top of the first run's.
        requests: How many to measure, shared among 20 independent simulations.
        warmup: Requests that each simulation serves first. By default enough to fill the network.
        seed: Chooses the traffic, which is never that of a training run.
        encoder: The class of the policies' own encoder, if they have one.
    """
    listed = [methods] if isinstance(methods, str | os.PathLike) else methods
    names = list(dict.fromkeys(convert(name, str, "A method") for name in listed))
    if not names:
        raise UsageError(f"Name a method: a run, or one of {', '.join(BASELINES)}.")
    steps = math.ceil(bounded_int(requests, "requests", RUNS, MAX_REQUESTS) / RUNS)
    warmup = None if warmup is None else bounded_int(warmup, "warmup", 0, 10**9)
    key = stream_key(bounded_int(seed, "seed", 0, 2**63 - 1), Stream.TRAFFIC)
    requested = (
        () if loads is None else convert(np.ravel(loads).tolist(), tuple[float, ...], "loads")
    )
    checked = [replace_params("the network", OpticalParams(), {"load": x}).load for x in requested]
    players = open_methods(names, env_id, env_kwargs or {}, encoder)

    results = []
    for method in players:
        play = _player(method, key)
        for load in dict.fromkeys(checked or [method.params.load]):
            to_fill = math.ceil(_HOLDING_TIMES_TO_FILL * load * method.env.network.cores)
            skipped = min(max(_MIN_WARMUP, to_fill), 10**6) if warmup is None else warmup
            estimate = interval(play(load, skipped, steps), steps)
            results.append(Blocking(method.name, load, *estimate, steps * RUNS))
            log.info("%s at %g Erlang blocks %.2f%%.", method.name, load, 100 * estimate[0])
    return results


def interval(blocked: np.ndarray, requests: int) -> tuple[float, float, float]:
    """The mean and its 95% interval, from independent runs of `requests` requests each.

    Blocking comes in bursts, so a binomial interval would be too narrow. This is Student's.
    """
    shares, count = blocked / requests, len(blocked)
    if not blocked.any():  # The variance is zero, so use the rule of three.
        return 0.0, 0.0, min(3 / (count * requests), 1.0)
    mean = int(blocked.sum()) / (count * requests)
    half = float(special.stdtrit(count - 1, 0.975) * shares.std(ddof=1) / math.sqrt(count))
    return mean, max(mean - half, 0.0), min(mean + half, 1.0)


def _player(method: Method, key: np.ndarray) -> Callable[[float, int, int], np.ndarray]:
    """From a load, a warm-up and a count to the blocked requests of each run."""

    def env_at(load: Any) -> JaxEnv:
        # With these rewards, a return counts the blocked requests.
        changes = {"load": load, "reward": 0.0, "penalty": 1.0, "spectrum_cost": 0.0}
        return JaxEnv(method.env, dataclasses.replace(method.params, **changes), method.keys)

    def keys(time: Any) -> jax.Array:
        return jax.random.split(jax.random.fold_in(key, time), RUNS)

    @jax.jit
    def start(load: jax.Array) -> PyTree:
        return *jax.vmap(env_at(load).reset)(keys(0)), method.blank_memory(RUNS)

    @jax.jit
    def serve(weights: PyTree, load: jax.Array, now: PyTree, first: int, end: int) -> PyTree:
        env = env_at(load)

        def step(time: jax.Array, carry: PyTree) -> PyTree:
            (obs, state, memory), blocked = carry
            path, memory = method.act(weights, memory, obs, state)
            new = jax.vmap(env.step)(keys(time + 1), state, path)
            return (new.obs, new.state, memory), blocked + (new.reward > 0)

        return jax.lax.fori_loop(first, end, step, (now, jnp.zeros(RUNS, jnp.int32)))

    def play(load: float, warmup: int, steps: int) -> np.ndarray:
        now, total, end = start(np.float32(load)), np.zeros(RUNS, np.int64), warmup + steps
        firsts = [*range(0, warmup, _STEPS_AT_ONCE), *range(warmup, end, _STEPS_AT_ONCE)]
        for first, last in zip(firsts, [*firsts[1:], end], strict=True):
            now, blocked = serve(method.weights, np.float32(load), now, first, last)
            total += np.asarray(blocked) * (first >= warmup)
        return total

    return play

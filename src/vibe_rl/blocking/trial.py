"""Plays a method in independent simulations, whose requests depend on the seed alone."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.accel.compiler_options import compiler_options
from vibe_rl.blocking.methods import Method
from vibe_rl.options import bounded_int
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.seeding import Stream, stream_key
from vibe_rl.types import PyTree

MAX_REQUESTS = 10**10
# A network needs several holding times to fill, and `load * cores` requests arrive in one.
_HOLDING_TIMES_TO_FILL = 5
_MIN_WARMUP = 3_000
_STEPS_AT_ONCE = 10_000  # Between two of these, Ctrl-C is heard.
MAX_SIMULATIONS = 10_000


class Trial(NamedTuple):
    steps: int  # The requests that each simulation measures.
    warmup: int | None
    key: np.ndarray
    simulations: int

    @classmethod
    def of(cls, requests: Any, warmup: Any, seed: Any, simulations: Any) -> "Trial":
        runs = bounded_int(simulations, "simulations", 2, MAX_SIMULATIONS)
        steps = math.ceil(bounded_int(requests, "requests", runs, MAX_REQUESTS) / runs)
        warmup = None if warmup is None else bounded_int(warmup, "warmup", 0, 10**9)
        key = stream_key(bounded_int(seed, "seed", 0, 2**63 - 1), Stream.TRAFFIC)
        return cls(steps, warmup, key, runs)

    @property
    def requests(self) -> int:
        return self.steps * self.simulations

    def player(self, method: Method) -> Callable[[float], np.ndarray]:
        """From a load to the blocked requests of each simulation."""
        play = _player(method, self.key, self.simulations)

        def after_warmup(load: float) -> np.ndarray:
            to_fill = math.ceil(_HOLDING_TIMES_TO_FILL * load * method.env.network.cores)
            usual = min(max(_MIN_WARMUP, to_fill), 10**6)
            return play(load, usual if self.warmup is None else self.warmup, self.steps)

        return after_warmup


def _player(method: Method, key: np.ndarray, runs: int) -> Callable[[float, int, int], np.ndarray]:
    """From a load, a warm-up and a count to the blocked requests of each run."""

    def env_at(load: Any) -> JaxEnv:
        # With these rewards, a return counts the blocked requests.
        changes = {"load": load, "reward": 0.0, "penalty": 1.0, "spectrum_cost": 0.0}
        return JaxEnv(method.env, dataclasses.replace(method.params, **changes), method.keys)

    def keys(time: Any) -> jax.Array:
        return jax.random.split(jax.random.fold_in(key, time), runs)

    @jax.jit
    def start(load: jax.Array) -> PyTree:
        return *jax.vmap(env_at(load).reset)(keys(0)), method.blank_memory(runs)

    @functools.partial(jax.jit, compiler_options=compiler_options(small=True, replays=False))
    def serve(weights: PyTree, load: jax.Array, now: PyTree, first: int, end: int) -> PyTree:
        env = env_at(load)

        def step(time: jax.Array, carry: PyTree) -> PyTree:
            (obs, state, memory), blocked = carry
            path, memory = method.act(weights, memory, obs, state)
            new = jax.vmap(env.step)(keys(time + 1), state, path)
            return (new.obs, new.state, memory), blocked + (new.reward > 0)

        return jax.lax.fori_loop(first, end, step, (now, jnp.zeros(runs, jnp.int32)))

    def play(load: float, warmup: int, steps: int) -> np.ndarray:
        now, total, end = start(np.float32(load)), np.zeros(runs, np.int64), warmup + steps
        firsts = [*range(0, warmup, _STEPS_AT_ONCE), *range(warmup, end, _STEPS_AT_ONCE)]
        for first, last in zip(firsts, [*firsts[1:], end], strict=True):
            now, blocked = serve(method.weights, np.float32(load), now, first, last)
            total += np.asarray(blocked) * (first >= warmup)
        return total

    return play

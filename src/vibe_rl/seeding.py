"""Explicit random keys. There is no global random state."""

import enum

import jax
import numpy as np
from jax.typing import ArrayLike

from vibe_rl.errors import UsageError

__all__ = ["fold_in", "make_rng", "split_key", "split_keys"]


def make_rng(seed: int) -> jax.Array:
    """The key for a seed in [0, 2**64). Below 2**32 it equals `jax.random.PRNGKey(seed)`."""
    if not 0 <= seed < 2**64:
        raise UsageError(f"A seed must be at least 0 and below 2**64, but is {seed}.")
    high, low = divmod(int(seed), 2**32)
    # Without 64-bit mode JAX drops the upper half, so seeds 2**32 apart would share a key.
    return jax.random.PRNGKey(np.uint32(low)).at[0].set(np.uint32(high))


def split_key(rng: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The key to carry on with, and one to use."""
    rng, key = split_keys(rng, 1)
    return rng, key


def split_keys(rng: jax.Array, n: int) -> tuple[jax.Array, ...]:
    """The key to carry on with, followed by `n` keys to use."""
    return tuple(jax.random.split(rng, n + 1))


def fold_in(rng: jax.Array, data: ArrayLike) -> jax.Array:
    """A key that depends only on `rng` and a 32-bit integer, such as a worker's number."""
    return jax.random.fold_in(rng, data)


class Stream(enum.IntEnum):
    """A run's independent sources of randomness. Drawing from one never shifts another."""

    AGENT = 0
    RESET = 1
    TRAIN = 2
    EVALUATE = 3
    TRAFFIC = 4  # Of `measure_blocking`.
    SAMPLE = 5  # The actions of a stochastic evaluation.
    HOLD_OUT = 6  # Which logged steps are only tested on.


def stream_seeds(seed: int, stream: Stream, count: int, *, iteration: int = 0) -> list[int]:
    """`count` seeds for Gymnasium environments. Neighbouring run seeds share none of them."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), iteration))
    # Some simulators take only a signed 32-bit seed.
    return (sequence.generate_state(count) >> 1).tolist()


def stream_key(seed: int, stream: Stream) -> np.ndarray:
    """The raw JAX key of one stream. It is made on the host, so nothing is compiled for it."""
    return np.random.SeedSequence(seed, spawn_key=(int(stream),)).generate_state(2)

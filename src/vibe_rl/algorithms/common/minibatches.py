"""Random minibatches without sorting."""

import jax
import jax.numpy as jnp

from vibe_rl.errors import UsageError

_ROUNDS = 3
_SMALLEST_MIXED = 8


def check_minibatches(minibatches: int, samples: int) -> None:
    if minibatches > samples:
        raise UsageError(
            f"algo.n_minibatches is {minibatches}, but a rollout holds only {samples} steps. "
            "Lower it, or raise algo.n_steps or algo.num_envs."
        )


def minibatch_indices(key: jax.Array, samples: int, minibatches: int, epochs: int) -> jax.Array:
    """Indices [epochs * minibatches, samples // minibatches]. No epoch holds a sample twice.

    `jax.random.permutation` sorts, which is slow on a CPU. This is a keyed Feistel network on the
    pair (minibatch, position): each round shifts one by a hash of the other, so the whole is a
    bijection. A random rotation decides which samples a remainder leaves out.
    """
    size = samples // minibatches
    if size < _SMALLEST_MIXED:  # Too few positions for the rounds to mix the minibatches' order.
        keys = jax.random.split(key, epochs)
        order = jax.vmap(lambda key: jax.random.permutation(key, samples))(keys)
        return order[:, : minibatches * size].reshape(-1, size)

    salts = jax.random.bits(key, (2 * _ROUNDS + 1, epochs, 1, 1), jnp.uint32)
    row = jnp.arange(minibatches, dtype=jnp.uint32)[None, :, None]
    column = jnp.arange(size, dtype=jnp.uint32)[None, None, :]
    for index in range(_ROUNDS):
        column = (column + _hash(row ^ salts[2 * index])) % size
        row = (row + _hash(column ^ salts[2 * index + 1])) % minibatches
    indices = (row * size + column + (salts[-1] >> 1)) % samples
    return indices.astype(jnp.int32).reshape(-1, size)


def _hash(x: jax.Array) -> jax.Array:
    """MurmurHash3's multipliers. The result has 31 bits, so adding an index cannot wrap."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return (x ^ (x >> 16)) >> 1

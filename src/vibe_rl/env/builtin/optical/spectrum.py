"""Searches a spectrum that is packed as bits: slot i is bit i % 32 of word i // 32.

A fibre's cores follow each other, with one slot that is never free after each. So no run of free
slots crosses cores, and the first run is on the first core with room.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

WORD = 32
BITS = (2, 16)  # The axes that a word's bits take up in an array.
_ALL = np.uint32(2**WORD - 1)


def due(time_left: jax.Array) -> jax.Array:
    """Words [N] whose bits say which of `time_left` [*BITS, N] are 0."""
    # Written row by row, this is one pass of vector instructions. It ends in a small reduction,
    # or the compiler would repeat the pass inside everything that reads the words.
    halves = jnp.zeros_like(time_left[:, 0], jnp.uint32)
    for bit in range(BITS[1]):
        halves |= jnp.where(time_left[:, bit] <= 0, np.uint32(1 << bit), np.uint32(0))
    return jnp.bitwise_or.reduce(halves << np.array([[0], [BITS[1]]], np.uint32), axis=0)


def unpack(words: jax.Array) -> jax.Array:
    """Words [N] as flags [*BITS, N]."""
    bits = np.uint32(1) << np.arange(WORD, dtype=np.uint32)
    return words[None, None] & bits.reshape(*BITS, 1) != 0


def count(words: jax.Array) -> jax.Array:
    """The set bits of [..., W]."""
    return jax.lax.population_count(words).sum(axis=-1, dtype=jnp.int32)


def run_starts(words: jax.Array, length: jax.Array, longest: int) -> jax.Array:
    """The bits of `words` [K, W] at which `length` [K] set bits begin, up to `longest`."""
    covered = 1
    while covered < longest:
        stride = min(covered, WORD)
        shift = jnp.clip(length - covered, 0, stride).astype(jnp.uint32)[:, None]
        following = jnp.pad(words[:, 1:], ((0, 0), (0, 1)))
        words &= (words >> shift) | (following << (WORD - shift))  # A shift by 32 gives 0.
        covered += stride
    return words


def run_ends(words: jax.Array) -> jax.Array:
    """The first and the last bit of each run of set bits in [K, W]."""
    below = words << 1 | jnp.pad(words[:, :-1], ((0, 0), (1, 0))) >> (WORD - 1)
    above = words >> 1 | jnp.pad(words[:, 1:], ((0, 0), (0, 1))) << (WORD - 1)
    return words & ~(below & above)


def nth_set(words: jax.Array, rank: jax.Array) -> jax.Array:
    """Where each word has the set bit that `rank` others are below."""
    place = jnp.zeros_like(words)
    for half in (16, 8, 4, 2, 1):
        below = jax.lax.population_count(words & ~(_ALL << (place + half)))
        place += np.uint32(half) * (below.astype(jnp.int32) <= rank)
    return place.astype(jnp.int32)


def window(words: jax.Array, group: Any, start: jax.Array) -> jax.Array:
    """The 32 bits [C, K] from each `start` [C] on, in each row of its `group` of [G, K, W].

    A start may lie up to a word outside, where no bit is set.
    """
    by_word = jnp.pad(words.swapaxes(1, 2), ((0, 0), (1, 2), (0, 0)))
    rows, at = by_word.reshape(-1, words.shape[1]), group * by_word.shape[1] + (start >> 5) + 1
    low, high = (rows.at[row].get(mode="promise_in_bounds") for row in (at, at + 1))
    shift = (start & (WORD - 1)).astype(jnp.uint32)[:, None]
    return low >> shift | high << (WORD - shift)


def first(words: jax.Array) -> jax.Array:
    """The first set bit of each row of [K, W], or 32 W if it has none."""
    below = jax.lax.population_count(~words & (words - np.uint32(1))).astype(jnp.int32)
    places = _offsets(words.shape[1]) + below
    return jnp.where(words != 0, places, WORD * words.shape[1]).min(axis=1)


def from_slot(start: jax.Array, size: int) -> jax.Array:
    """Words [K, size] with every bit set from `start` [K] on."""
    return _ALL << jnp.clip(start[:, None] - _offsets(size), 0, WORD).astype(jnp.uint32)


def block(start: jax.Array, end: jax.Array, size: int) -> jax.Array:
    """Words [K, size] with the bits set from `start` [K] up to `end` [K]."""
    return from_slot(start, size) & ~from_slot(end, size)


def _offsets(size: int) -> np.ndarray:
    return WORD * np.arange(size, dtype=np.int32)[None]

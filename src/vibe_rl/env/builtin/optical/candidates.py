"""The placements that an agent may choose among: a path, and the first slot on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.builtin.optical import spectrum
from vibe_rl.env.builtin.optical.network import Network
from vibe_rl.env.builtin.optical.simulator import Offer, Survey, lookup


class Menu(NamedTuple):
    """How many placements are on offer."""

    paths: int  # The first of the K that have room.
    size: int
    by_slot: bool  # Both ends of each free run that is wide enough, or else only the first fit.


class Placements(NamedTuple):
    """In the order of their paths, and then of their slots. Those that are `valid` come first."""

    valid: jax.Array
    path: jax.Array
    start: jax.Array


def offered_paths(offer: Offer, menu: Menu) -> tuple[jax.Array, jax.Array]:
    """Places among the K, and which of them exist."""
    ranks, wanted = _running_sum(offer.fits), jnp.arange(menu.paths, dtype=jnp.int32)
    paths = (ranks[:, None] <= wanted[None]).sum(axis=0, dtype=jnp.int32)
    exists = wanted < ranks[-1]
    return paths * exists, exists


def placements(
    network: Network, free: Survey, offer: Offer, menu: Menu
) -> tuple[Placements, jax.Array, jax.Array]:
    """Also the offered paths, and each placement's place among those."""
    paths, exists = offered_paths(offer, menu)
    if not menu.by_slot:
        starts = lookup(offer.start, paths) * exists
        return Placements(exists, paths, starts), paths, jnp.arange(menu.paths)
    room = spectrum.run_starts(
        lookup(free.on_paths, paths), lookup(offer.slots, paths), network.widest
    )
    ends = (spectrum.run_ends(room) * exists[:, None]).ravel()
    counts = jax.lax.population_count(ends).astype(jnp.int32)
    totals, wanted = _running_sum(counts), jnp.arange(menu.size, dtype=jnp.int32)
    valid = wanted < totals[-1]
    word = (totals[:, None] <= wanted[None]).sum(axis=0, dtype=jnp.int32) * valid
    bit = spectrum.nth_set(lookup(ends, word), wanted - lookup(totals - counts, word))
    which, start = word // network.words, (word % network.words * spectrum.WORD + bit) * valid
    return Placements(valid, lookup(paths, which), start), paths, which


def _running_sum(x: jax.Array) -> jax.Array:
    """For a few numbers, a product is quicker than `cumsum`. Below 2**24 it is exact."""
    if len(x) > 256:
        return jnp.cumsum(x, dtype=jnp.int32)
    ones = np.tri(len(x), dtype=np.float32).T
    return jnp.dot(x.astype(jnp.float32), ones, precision="highest").astype(jnp.int32)

"""Requests arrive, take the first slots that fit on a path, and leave.

Each slot holds the time for which it stays busy. There is no clock to lose precision and no list of
connections to overflow, and a connection's slots, which hold the same number, come free together.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.builtin.optical import spectrum
from vibe_rl.env.builtin.optical.network import Network


class Request(NamedTuple):
    gap: jax.Array  # The time since the request before.
    holding: jax.Array
    pair: jax.Array
    rate: jax.Array  # A place in `Network.rates`.


class Offer(NamedTuple):
    """What first fit would do with a request on each of its paths [K]."""

    fits: jax.Array
    start: jax.Array  # Slot s of core c is c (num_slots + 1) + s.
    slots: jax.Array  # With the guard; 0 where the path can never carry it.


class Survey(NamedTuple):
    """The free slots as bits. Observations are made from it."""

    on_fibres: jax.Array  # [fibres, W]
    on_hops: jax.Array  # [K, H, W]
    on_paths: jax.Array  # [K, W]


def draw_request(
    network: Network,
    key: jax.Array,
    load: jax.Array,
    holding_time: jax.Array,
    truncate: bool,
    rates: jax.Array | None = None,
) -> Request:
    """It depends on `key` alone, so every policy can be shown the same traffic.

    `rates` flags those that are then equally likely, in place of their own probabilities.
    """
    bits = jax.random.bits(key, (4,), jnp.uint32)
    uniform = (bits >> 8).astype(jnp.float32) * 2.0**-24
    gap = -jnp.log1p(-uniform[0]) * holding_time / (load * network.cores)
    # Scaling the quantile gives the distribution of redrawing until below twice the mean.
    holding = -jnp.log1p(-uniform[1] * (1 - float(np.exp(-2)) * truncate)) * holding_time
    pair = bits[2] % np.uint32(len(network.pairs))
    pair = lookup(network.pairs, pair) if network.traffic_nodes else pair
    edges: Any = np.cumsum(network.probabilities)[:-1].astype(np.float32)
    if rates is not None:
        edges = jnp.cumsum(rates)[:-1] / rates.sum()
    rate = (uniform[3] >= edges).sum(dtype=jnp.int32)
    return Request(jnp.float32(gap), jnp.float32(holding), pair.astype(jnp.int32), rate)


def quotas(network: Network, left: jax.Array, requests: Any) -> jax.Array:
    """What is `left` of each rate's quota or, once all are used up, its share of `requests`."""
    totals = jnp.round(np.cumsum(network.probabilities, dtype=np.float32) * requests)
    return jnp.where(left.any(), left, jnp.diff(totals, prepend=0).astype(jnp.int32))


def empty(network: Network) -> jax.Array:
    """The time left in each slot, [*BITS, fibres * W], in the order of `spectrum.unpack`."""
    one = np.where(network.usable, 0, np.finfo(np.float32).max).astype(np.float32)
    one = one.reshape(network.words, spectrum.WORD).T.reshape(*spectrum.BITS, network.words)
    return jnp.tile(one, (1, 1, network.num_fibres))


def by_slot(network: Network, time_left: np.ndarray) -> np.ndarray:
    """The time left as [fibres, cores, slots], on the host."""
    fibres = np.reshape(time_left, (spectrum.WORD, -1)).T.reshape(network.num_fibres, -1)
    return fibres[:, network.usable].reshape(-1, network.cores, network.num_slots)


def survey(network: Network, time_left: jax.Array, request: Request) -> Survey:
    on_fibres = spectrum.due(time_left).reshape(network.num_fibres, network.words)
    on_hops = lookup(on_fibres, lookup(network.routes.fibres, request.pair))
    return Survey(on_fibres, on_hops, jnp.bitwise_and.reduce(on_hops, axis=1))


def first_fit(network: Network, free: Survey, request: Request) -> Offer:
    classes, demands = network.demands
    slots = lookup(demands.ravel(), lookup(classes, request.pair) * demands.shape[1] + request.rate)
    start = spectrum.first(spectrum.run_starts(free.on_paths, slots, network.widest))
    return Offer((start < spectrum.WORD * network.words) & (slots > 0), start, slots)


def advance(
    network: Network,
    time_left: jax.Array,
    request: Request,
    offer: Offer,
    path: jax.Array,
    elapsed: jax.Array,
) -> jax.Array:
    """Serve `request` on `path` if it fits there, and let time pass."""
    fibres = jnp.asarray(network.routes.fibres)[request.pair, path]
    block = spectrum.block(offer.start, offer.start + offer.slots * offer.fits, network.words)[path]
    # A scatter ends a fused kernel, so these words are worked out once and not for each bit.
    words = jnp.zeros((network.num_fibres, network.words), jnp.uint32).at[fibres].set(block[None])
    taken = spectrum.unpack(words.ravel())
    return jnp.maximum(jnp.where(taken, request.holding, time_left) - elapsed, 0)


def settled(time_left: jax.Array) -> jax.Array:
    """The same array. A scatter keeps `advance` from being redone in each later look-up."""
    return time_left.at[0, 0, np.array([0, 0])].max(0.0)


def lookup(table: np.ndarray | jax.Array, index: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

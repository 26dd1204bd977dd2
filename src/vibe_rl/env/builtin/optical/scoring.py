"""What each placement would cost, term by term, and the linear score of `scored_fit`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.builtin.optical import spectrum
from vibe_rl.env.builtin.optical.candidates import Placements
from vibe_rl.env.builtin.optical.network import Network
from vibe_rl.env.builtin.optical.simulator import Offer, Request, Survey, lookup

TERMS = (
    *("spectrum", "use_squared", "use_sixth", "mean_use_cubed", "free_sides", "small_gaps"),
    *("ends_apart", "free_nearby", "start_hops", "start", "start_width", "start_holding"),
)
OF_HOLDING = np.isin(TERMS, ("ends_apart", "start_holding"))
# By the action, and by whether holding times are known. `benchmarks/scored_fit.py` found them.
# Policies see their inputs through these, so a weight never changes once it is released.
WEIGHTS: dict[tuple[str, bool], tuple[float, ...]] = {
    ("path", True): (1, 1.22, 6.42, 16.88, 3.9, -0.72, 2.02, 0.44, -0.06, -0.39, 0.3, 2.18),
    ("path", False): (1, 0.63, 7.05, 20.25, 2.63, -0.83, 0, 0.41, -0.15, -0.41, 0.44, 0),
    ("path_slot", True): (1, 0.7, 4.25, 18.84, 4.04, -0.69, 2.52, 0.27, -0.8, -0.46, 0.1, 1.37),
    ("path_slot", False): (1, 0.39, 2.56, 26.42, 3.62, -0.68, 0, 0.4, -1.25, -0.82, 0.13, 0),
}
FEATURES, CONTEXT = len(TERMS) + 3, 10
_SIDE = 3  # The slots that are looked at on each side of a block.
_MEMORY = 1600  # The requests over which a fibre's mean use is taken.


def busy_share(network: Network, free: Survey) -> jax.Array:
    return 1 - spectrum.count(free.on_fibres) / np.float32(network.capacity)


def moved_mean(mean_use: jax.Array, use: jax.Array, time: jax.Array) -> jax.Array:
    """It moves faster in an episode's first requests, so that it soon forgets the empty network."""
    return mean_use + (use - mean_use) * jnp.maximum(2 / (time + 2), 1 / _MEMORY)


@dataclasses.dataclass(frozen=True)
class Costs:
    """Of one request's C placements. Times are in mean holding times."""

    network: Network
    request: Request
    free: Survey
    offer: Offer
    placements: Placements
    paths: jax.Array  # [P], those on offer.
    which: jax.Array  # [C], each placement's place among them.
    time_left: jax.Array
    mean_use: jax.Array
    holding_time: jax.Array
    known_holding: bool

    @functools.cached_property
    def use(self) -> jax.Array:
        return busy_share(self.network, self.free)

    @functools.cached_property
    def holding(self) -> jax.Array:
        return self.request.holding / self.holding_time * self.known_holding

    @functools.cached_property
    def width(self) -> jax.Array:
        return lookup(self.offer.slots, self.placements.path)

    @functools.cached_property
    def hops(self) -> jax.Array:
        return lookup(self._of_paths(self.network.routes.hops), self.which)

    @functools.cached_property
    def terms(self) -> jax.Array:
        """[C, TERMS]"""
        routes, width, start = self.network.routes, self.width, self.placements.start
        fibres = self._of_paths(routes.fibres)
        on_path = self._of_paths(routes.hops)[:, None] > np.arange(fibres.shape[1])[None]
        hop_uses = fibres[..., None] == np.arange(self.network.num_fibres)[None, None]
        uses = (hop_uses & on_path[..., None]).any(axis=1).astype(jnp.float32)  # [P, fibres]
        # As products, these sums are worked out once for a path, and not for each placement on it.
        powers = jnp.stack([self.use**2, self.use**6, self.mean_use**3])
        load = (uses[:, None] * powers[None]) @ np.ones(self.network.num_fibres, np.float32)
        nearby = (uses @ self.network.adjoining.astype(np.float32)).astype(jnp.int32)

        own, counted = lookup(fibres, self.which), lookup(on_path, self.which)
        sides, gaps, apart = (counted * (a + b) for a, b in zip(*self._sides(own), strict=True))
        block = spectrum.block(start, start + width, self.network.words)
        alike = jax.lax.population_count(block[:, :, None] & self.free.on_fibres.T[None])
        lost = (alike.astype(jnp.int32).sum(axis=1) * lookup(nearby, self.which)).sum(axis=1)
        place = start / self.network.capacity
        columns = [
            *(width * self.hops, *(width * x for x in lookup(load, self.which).T)),
            *(x.sum(axis=1) for x in (sides, gaps, apart)),
            lost,
            *(place * self.hops, place, place * (width - 4)),
            place * (self.holding - 0.7) * self.known_holding,
        ]
        return jnp.stack(columns, axis=1).astype(jnp.float32)

    def scores(self, weights: jax.Array) -> jax.Array:
        return jnp.where(self.placements.valid, (self.terms * weights[None]).sum(axis=1), jnp.inf)

    def features(self, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A row for each placement, as its difference from the best-scored one. And a context."""
        valid, scores, use = self.placements.valid, self.scores(weights), self.use
        best = jnp.argmin(scores)
        lowest = jnp.where(valid[0], scores[best], 0.0)
        own = jnp.concatenate([self.terms, self.hops[:, None], self.width[:, None]], axis=1)
        excess = jnp.log1p(jnp.maximum(scores - lowest, 0))
        rows = jnp.concatenate([own - own[best][None], excess[:, None]], axis=1)
        edges = (
            spectrum.count(spectrum.run_ends(self.free.on_fibres)).mean() / self.network.capacity
        )
        context = [self.holding, self.width[best] * valid[0], self.hops[best] * valid[0]]
        context += [jnp.log1p(jnp.maximum(lowest, 0)), valid.mean(), edges]
        context += [*((use**power).mean() for power in (1, 4, 12)), use.max()]
        return jnp.where(valid[:, None], rows, 0.0), jnp.stack(context)

    def _of_paths(self, table: np.ndarray) -> jax.Array:
        flat = table.reshape(-1, *table.shape[2:])
        return lookup(flat, self.request.pair * table.shape[1] + self.paths)

    def _sides(self, fibres: jax.Array) -> Iterator[tuple[jax.Array, ...]]:
        """For each side and link [C, H]: is it free, is it a small gap, and when does it end?"""
        start, end = self.placements.start, self.placements.start + self.width
        on_hops = lookup(self.free.on_fibres, self._of_paths(self.network.routes.fibres))
        for slot, first, nearest in ((start - 1, start - _SIDE, _SIDE - 1), (end, end, 0)):
            bits = spectrum.window(on_hops, self.which, first) & (2**_SIDE - 1)
            free = bits >> nearest & 1 == 1
            apart: Any = 0.0
            if self.known_holding:
                left = self._time_at(fibres, jnp.clip(slot, 0, self.network.usable.size - 1))
                neighbour = (
                    (left > 0) & (slot >= 0)[:, None] & (left < np.finfo(np.float32).max / 2)
                )
                apart = jnp.where(neighbour, jnp.abs(left - self.request.holding), 0)
            yield free * 1.0, (free & (bits != 2**_SIDE - 1)) * 1.0, apart / self.holding_time

    def _time_at(self, fibres: jax.Array, slot: jax.Array) -> jax.Array:
        network = self.network
        bit, word = slot & (spectrum.WORD - 1), slot >> 5
        first = bit * network.num_fibres * network.words + word
        return lookup(self.time_left.ravel(), first[:, None] + fibres * network.words)

"""Everything about a simulation that never changes, and the tables that follow from it."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vibe_rl.env.builtin.optical.modulation import Modulation
from vibe_rl.env.builtin.optical.routes import Routes, find_routes
from vibe_rl.env.builtin.optical.spectrum import WORD
from vibe_rl.env.builtin.optical.topology import Topology
from vibe_rl.errors import UsageError
from vibe_rl.options import convert

MAX_RATES = 1000


@dataclasses.dataclass(frozen=True)
class Network:
    topology: Topology
    k_paths: int
    path_order: str
    shared_fibre: bool
    cores: int
    num_slots: int
    guard_slots: int
    rates: tuple[float, ...]
    probabilities: tuple[float, ...]
    modulation: Modulation
    traffic_nodes: tuple[int, ...] = ()  # With none, all nodes.

    @property
    def num_fibres(self) -> int:
        return len(self.topology.links) * (1 if self.shared_fibre else 2)

    @property
    def capacity(self) -> int:
        """The slots of one fibre."""
        return self.cores * self.num_slots

    @property
    def routes(self) -> Routes:
        return find_routes(self.topology, self.k_paths, self.path_order, self.shared_fibre)

    @functools.cached_property
    def adjoining(self) -> np.ndarray:
        """[fibres, fibres]: 1 where a path may take the one just before or after the other."""
        links = np.array([link[:2] for link in self.topology.links])
        tail, head = np.stack([links, links[:, ::-1]], axis=1).reshape(-1, 2).T
        follows = (head[:, None] == tail[None]) & (tail[:, None] != head[None])
        both = follows | follows.T
        if self.shared_fibre:
            both = both.reshape(len(links), 2, len(links), 2).any(axis=(1, 3))
        return both.astype(np.int32)

    @property
    def pairs(self) -> np.ndarray:
        """The places in `routes` of the pairs that have traffic."""
        nodes = self.traffic_nodes or range(len(self.topology.nodes))
        return np.flatnonzero(np.isin(self.routes.ends, nodes).all(axis=1)).astype(np.int32)

    @property
    def words(self) -> int:
        """W: the words that hold one fibre."""
        return math.ceil(self.cores * (self.num_slots + 1) / WORD)

    @property
    def usable(self) -> np.ndarray:
        """Which of a fibre's 32 W bits are slots."""
        core, slot = np.divmod(np.arange(self.words * WORD), self.num_slots + 1)
        return (core < self.cores) & (slot < self.num_slots)

    @functools.cached_property
    def demands(self) -> tuple[np.ndarray, np.ndarray]:
        """A class for each path [pairs, K], and slots [class, rate] with the guard, or else 0."""
        classes, slots = self.modulation.table(self.routes.km)
        classes = np.where(self.routes.hops > 0, classes, len(slots) - 1).astype(np.int32)
        possible = (slots > 0) & (slots + self.guard_slots <= self.num_slots)
        return classes, np.where(possible, slots + self.guard_slots, 0).astype(np.int32)

    @property
    def widest(self) -> int:
        """The most slots that a request takes on any path."""
        classes, slots = self.demands
        return max(int(slots[np.unique(classes)].max()), 1)

    @property
    def never_served(self) -> float:
        """The share of requests that not even an empty network can carry."""
        classes, slots = self.demands
        return float(
            (slots[classes[self.pairs].min(axis=1)] == 0).mean(axis=0) @ self.probabilities
        )

    @property
    def typical_hops(self) -> float:
        """The mean length of the candidate paths."""
        return float(self.routes.hops[self.routes.hops > 0].mean())


def rate_distribution(rates: Any, name: str = "rates") -> dict[float, float]:
    """The probability of each rate in Gb/s, from a dict or a list of equally likely rates."""
    if isinstance(rates, Mapping):
        pairs = list(rates.items())
    else:
        listed = (
            rates if isinstance(rates, list | tuple) else convert(rates, tuple[float, ...], name)
        )
        pairs = [(rate, 1 / len(listed)) for rate in listed]
    if not 1 <= len(pairs) <= MAX_RATES:
        raise UsageError(f"{name} needs from 1 to {MAX_RATES:,} rates, but has {len(pairs):,}.")
    found: dict[float, float] = {}
    for key, value in pairs:
        rate, probability = (
            convert(key, float, f"A rate in {name}"),
            convert(value, float, f"{name}.{key}"),
        )
        if not 0 < rate <= 1e6 or probability < 0:
            raise UsageError(
                f"{name} gives the rate {rate:g} the probability {probability:g}. A rate is "
                "above 0 and at most 1,000,000 Gb/s, and a probability is at least 0."
            )
        found[rate] = found.get(rate, 0.0) + probability
    total = sum(found.values())
    if abs(total - 1) > 1.0001e-3:  # Thirds may be written as 0.333.
        raise UsageError(f"The probabilities in {name} must sum to 1, but sum to {total:g}.")
    return {rate: found[rate] / total for rate in sorted(found) if found[rate] > 0}

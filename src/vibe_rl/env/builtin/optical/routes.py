"""The candidate paths between every pair of nodes."""

import functools
import itertools
from typing import NamedTuple

import networkx
import numpy as np

from vibe_rl.env.builtin.optical.topology import Topology

# A grid of equal links has a vast number of equal paths. Node numbers choose among this many.
_MAX_TIES = 64
_MM_PER_KM = 10**6


class Routes(NamedTuple):
    """Arrays over [pairs, K]. Where a pair has fewer than K paths, the rest have 0 hops."""

    ends: np.ndarray  # [pairs, 2]: source and destination.
    fibres: np.ndarray  # [pairs, K, H]. After a path's end, its first fibre repeats.
    hops: np.ndarray
    km: np.ndarray


@functools.lru_cache(maxsize=8)
def find_routes(topology: Topology, k: int, order: str, shared_fibre: bool) -> Routes:
    """Link i is fibre i if its directions share one, and otherwise fibres 2i and 2i + 1."""
    graph, fibre = networkx.Graph(), {}
    for index, (one, other, length) in enumerate(topology.links):
        # Whole numbers add up exactly, and one of them holds both the order and its tie-break.
        mm = round(length * _MM_PER_KM)
        graph.add_edge(one, other, mm=mm, cost=mm * 2**10 + 1 if order == "km" else 2**50 + mm)
        fibre[one, other] = index if shared_fibre else 2 * index
        fibre[other, one] = index if shared_fibre else 2 * index + 1

    paths = {}
    for source, destination in itertools.combinations(range(len(topology.nodes)), 2):
        found = _cheapest(graph, source, destination, k)
        paths[source, destination] = sorted(found)[:k]
        paths[destination, source] = sorted((cost, nodes[::-1]) for cost, nodes in found)[:k]

    ends = sorted(paths)
    longest = max(len(nodes) for found in paths.values() for _, nodes in found) - 1
    fibres = np.zeros((len(ends), k, longest), np.int32)
    hops, km = np.zeros((len(ends), k), np.int32), np.zeros((len(ends), k))
    for pair, both in enumerate(ends):
        for rank, (_, nodes) in enumerate(paths[both]):
            used = [fibre[hop] for hop in itertools.pairwise(nodes)]
            fibres[pair, rank] = used + used[:1] * (longest - len(used))
            hops[pair, rank] = len(used)
            km[pair, rank] = networkx.path_weight(graph, nodes, "mm") / _MM_PER_KM
    return Routes(np.array(ends, np.int32), fibres, hops, km)


def _cheapest(
    graph: networkx.Graph, source: int, destination: int, k: int
) -> list[tuple[int, list[int]]]:
    """The k cheapest paths with their costs, and those that tie with the last."""
    found: list[tuple[int, list[int]]] = []
    paths = networkx.shortest_simple_paths(graph, source, destination, "cost")
    for nodes in itertools.islice(paths, k + _MAX_TIES):
        cost = networkx.path_weight(graph, nodes, "cost")
        if len(found) >= k and cost > found[-1][0]:
            break
        found.append((cost, nodes))
    return found

"""A network's nodes and links: built in, from a file or from a list."""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import Any

import networkx

from vibe_rl.env.builtin.optical.topology_file import CELL_ERROR, Row, node_key, rows_of
from vibe_rl.env.file_options import names_file, option_text
from vibe_rl.errors import UsageError
from vibe_rl.options import convert, suggestion
from vibe_rl.written_numbers import plain_numbers, warn_once

MAX_BYTES = 1 << 20

NETWORKS = ("NSFNET", "COST239", "COST266", "USNET", "USNET_PTRNET", "JPN48")
MAX_NODES = 100
MAX_LINKS = 500
KM_RANGE = (0.001, 100_000)


@dataclasses.dataclass(frozen=True)
class Topology:
    nodes: tuple[str, ...]
    links: tuple[tuple[int, int, float], ...]  # Two places in `nodes`, and km.


def load_topology(source: Any, *, first_counts: bool = False) -> Topology:
    """`source` is one of `NETWORKS` in any letter case, a file, or a list of `[node, node, km]`.

    A link that is listed twice with two lengths is refused, unless the `first_counts`.
    """
    if isinstance(source, list | tuple):
        rows = [Row(f"topology, link {at}", _listed(link)) for at, link in enumerate(source, 1)]
        return _topology(rows, "topology")
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"topology is a name, a file or a list of links, not {source!r:.60}.")
    name = os.fspath(source)
    if name.upper() in NETWORKS and not names_file(source):
        source = Path(__file__).parent / "networks" / f"{name.lower()}.txt"
    elif not (names_file(source) or os.path.lexists(name)):
        raise UsageError(
            f"topology is {name!r}, which is neither a file nor a built-in network. "
            f"{suggestion(name, NETWORKS)}"
        )
    return _topology(
        rows_of(option_text(source, "topology", MAX_BYTES, cp1252=True), name), name, first_counts
    )


def places_of(topology: Topology, nodes: Any) -> tuple[int, ...]:
    """Of the nodes that the option `traffic_nodes` lists."""
    listed = (
        nodes
        if isinstance(nodes, list | tuple)
        else convert(nodes, tuple[str, ...], "traffic_nodes")
    )
    places = {node_key(label): at for at, label in enumerate(topology.nodes)}
    if absent := [str(node) for node in listed if node_key(str(node)) not in places]:
        raise UsageError(f"The network has no node {absent[0]!r:.40}, which traffic_nodes names.")
    if len(found := {places[node_key(str(node))] for node in listed}) < 2:
        raise UsageError("traffic_nodes needs at least two nodes.")
    return tuple(sorted(found))


def _listed(link: Any) -> list[Any]:
    """Nodes as text. A length that is a number stays one, so that it is never ambiguous."""
    if not isinstance(link, list | tuple):
        return [str(link)]
    return [x if at == 2 and isinstance(x, float) else str(x) for at, x in enumerate(link)]


def _lengths(rows: list[Row]) -> list[Any]:
    for row in rows:
        if len(row.fields) != 3 or any(map(CELL_ERROR.match, row.fields[:2])):
            raise UsageError(
                f"{row.place}: a link is two nodes and a length in km, "
                f"but this is {' '.join(map(str, row.fields))!r:.60}."
            )
    cells, separator = (
        [(row.place, row.fields[2]) for row in rows],
        rows[0].separator if rows else "",
    )
    return plain_numbers(cells, "a length", separator=separator, largest=KM_RANGE[1])


def _link(row: Row, length: Any) -> tuple[str, str, float]:
    one, other, km = node_key(row.fields[0]), node_key(row.fields[1]), math.nan
    with contextlib.suppress(ValueError):
        km = float(length)
    if not KM_RANGE[0] <= km <= KM_RANGE[1]:
        raise UsageError(
            f"{row.place}: a length is a positive number of km, from {KM_RANGE[0]} to "
            f"{KM_RANGE[1]:,}, but this is {row.fields[2]!r:.40}."
        )
    if one == other:
        raise UsageError(f"{row.place}: a self-loop joins node {row.fields[0]!r:.40} to itself.")
    return one, other, km


def _topology(rows: list[Row], name: str, first_counts: bool = False) -> Topology:
    graph, disagreeing = networkx.Graph(), []
    seen: dict[tuple[str, str], tuple[str, float]] = {}
    for row, length in zip(rows, _lengths(rows), strict=True):
        one, other, km = _link(row, length)
        place, before = seen.setdefault((one, other), (row.place, km))
        if before != km and not first_counts:
            raise UsageError(f"{row.place}: this link has another length at {place}.")
        if before != km:
            warn_once(f"{row.place}: this link has another length at {place}, which counts.")
            continue
        for key, label in zip((one, other), row.fields, strict=False):
            if key not in graph:
                graph.add_node(key, label=label, place=row.place)
        if not graph.has_edge(one, other):
            graph.add_edge(one, other, km=km)
        elif graph[one][other]["km"] != km:
            disagreeing.append(row.place)
    _check_graph(graph, name)
    if places := ", ".join(disagreeing):
        warn_once(f"A link's two directions differ in length, so the first counts: {places}.")
    # Stored policies know nodes that were all written with exponents by their order in the file.
    plain = any("+" not in node for row in rows for node in row.fields[:2])
    keys = sorted(graph, key=int) if plain and all(map(str.isdecimal, graph)) else list(graph)
    links = [(*sorted(map(keys.index, ends)), km) for *ends, km in graph.edges.data("km")]
    return Topology(tuple(graph.nodes[key]["label"] for key in keys), tuple(sorted(links)))  # type: ignore[arg-type]


def _check_graph(graph: Any, name: str) -> None:
    if not graph:
        raise UsageError(f"{name} has no links. Write one a line, as in: 1 2 1050")
    if len(graph) > MAX_NODES or graph.size() > MAX_LINKS:
        raise UsageError(
            f"{name} has {len(graph):,} nodes and {graph.size():,} links. "
            f"The limits are {MAX_NODES} and {MAX_LINKS}."
        )
    main = max(networkx.connected_components(graph), key=len)
    if apart := [graph.nodes[key] for key in graph if key not in main]:
        reachable = next(graph.nodes[key]["label"] for key in graph if key in main)
        raise UsageError(
            f"{apart[0]['place']}: the network is disconnected. No path leads from node "
            f"{apart[0]['label']!r:.40} to node {reachable!r:.40}."
        )

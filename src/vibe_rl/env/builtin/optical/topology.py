"""A network's nodes and links: built in, from a file or from a list."""

import csv
import dataclasses
import logging
import math
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import networkx

from vibe_rl.env.file_options import names_file, option_text
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

MAX_BYTES = 1 << 20
log = logging.getLogger("vibe_rl")

NETWORKS = ("NSFNET", "COST239", "COST266")
MAX_NODES = 100
MAX_LINKS = 500
KM_RANGE = (0.001, 100_000)


@dataclasses.dataclass(frozen=True)
class Topology:
    nodes: tuple[str, ...]
    links: tuple[tuple[int, int, float], ...]  # Two places in `nodes`, and km.


class _Row(NamedTuple):
    place: str  # For messages.
    fields: list[str]


_reported: set[str] = set()


def load_topology(source: Any) -> Topology:
    """`source` is one of `NETWORKS` in any letter case, a file, or a list of `[node, node, km]`."""
    if isinstance(source, list | tuple):
        rows = [
            _Row(f"topology, link {at}", list(map(str, link)) if _is_list(link) else [str(link)])
            for at, link in enumerate(source, 1)
        ]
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
    return _topology(_rows(option_text(source, "topology", MAX_BYTES, cp1252=True), name), name)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _rows(text: str, name: str) -> list[_Row]:
    rows = []
    for number, whole in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = re.sub(r"(^|\s)#.*", "", whole).strip()
        if not re.fullmatch(r"sep=.?", line) and (fields := _fields(line)):  # Excel's first line.
            rows.append(_Row(f"{name}:{number}", fields))
    if rows and _is_header(rows[0].fields, rows[1:]):
        return rows[1:]
    return rows


def _fields(line: str) -> list[str]:
    """The line, split at the first kind of separator that gives three fields."""
    tries = []
    for separator in "\t;, ":
        text = line if separator != " " else re.sub(r"\s", " ", line)
        try:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            cells = [line]
        fields = [cell.strip() for cell in cells if cell.strip()]
        if len(fields) == 3 or not fields:
            return fields
        tries.append(fields)
    return max(tries, key=len)


def _is_header(fields: list[str], others: list[_Row]) -> bool:
    """A first link with a mistyped length is no header: the other lines know one of its nodes."""
    nodes = {_key(field) for row in others for field in row.fields[:2]}
    return not any(_number(field) is not None or _key(field) in nodes for field in fields)


def _key(node: str) -> str:
    if re.fullmatch(r"[0-9]{1,15}(\.0+)?", node):
        return str(int(float(node)))
    return unicodedata.normalize("NFC", node).casefold()


def _number(text: str) -> float | None:
    # A comma is a decimal mark, unless it may stand between thousands.
    text = re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", text)
    try:
        return float(text)
    except ValueError:
        return None


def _link(row: _Row) -> tuple[str, str, float]:
    if len(row.fields) != 3:
        raise UsageError(
            f"{row.place}: a link is two nodes and a length in km, "
            f"but this is {' '.join(row.fields)!r:.60}."
        )
    one, other, km = _key(row.fields[0]), _key(row.fields[1]), _number(row.fields[2])
    if km is None and re.fullmatch(r"\d{1,3}([,.'\s]\d{3})+([,.]\d+)?", row.fields[2]):
        raise UsageError(
            f"{row.place}: a length has no mark between thousands, but this is "
            f"{row.fields[2]!r:.40}. Write it as in 1050 or 1050.5."
        )
    if km is None or math.isnan(km) or not KM_RANGE[0] <= km <= KM_RANGE[1]:
        raise UsageError(
            f"{row.place}: a length is a positive number of km, from {KM_RANGE[0]} to "
            f"{KM_RANGE[1]:,}, but this is {row.fields[2]!r:.40}."
        )
    if one == other:
        raise UsageError(f"{row.place}: a self-loop joins node {row.fields[0]!r:.40} to itself.")
    return one, other, km


def _topology(rows: list[_Row], name: str) -> Topology:
    graph, disagreeing = networkx.Graph(), []
    seen: dict[tuple[str, str], tuple[str, float]] = {}
    for row in rows:
        one, other, km = _link(row)
        place, before = seen.setdefault((one, other), (row.place, km))
        if before != km:
            raise UsageError(f"{row.place}: this link has another length at {place}.")
        for key, label in zip((one, other), row.fields, strict=False):
            if key not in graph:
                graph.add_node(key, label=label, place=row.place)
        if not graph.has_edge(one, other):
            graph.add_edge(one, other, km=km)
        elif graph[one][other]["km"] != km:
            disagreeing.append(row.place)
    _check_graph(graph, name)
    if disagreeing and (places := ", ".join(disagreeing)) not in _reported:
        _reported.add(places)
        log.warning("A link's two directions differ in length, so the first counts: %s.", places)
    keys = sorted(graph, key=int) if all(map(str.isdecimal, graph)) else list(graph)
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

"""The lines of a topology file as rows of two nodes and a length, however the file was saved."""

import csv
import re
import unicodedata
from typing import Any, NamedTuple

from vibe_rl.errors import UsageError
from vibe_rl.written_numbers import warn_once

MAX_ROWS = 10_000

_SEPARATORS = "\t;, "
_MAX_TITLE_LINES = 10
# A spreadsheet's error is no comment, which would drop its link in silence.
CELL_ERROR = re.compile(r"#((DIV/0|REF|VALUE|NUM)!|N/A\b|NAME\?)")
_COMMENT = re.compile(rf"(^|\s)(?!{CELL_ERROR.pattern})#.*")
_HEADINGS = (
    re.compile(r"(from|source|src|start|origin)(node)?|node[a1]"),
    re.compile(r"(to|target|destination|dest|dst|end)(node)?|node[b2]"),
    re.compile(r"(link)?(length|distance|dist)(in)?(km)?|km"),
)


class Row(NamedTuple):
    place: str  # For messages.
    fields: list[Any]
    separator: str = ""


def rows_of(text: str, name: str) -> list[Row]:
    lines = []
    for number, whole in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = _COMMENT.sub("", whole) if "#" in whole else whole
        if line.strip("\t;, ").strip() and not re.fullmatch(r"sep=.?", line.strip()):  # Excel's.
            lines.append((f"{name}:{number}", line))
        if len(lines) > MAX_ROWS:
            raise UsageError(f"{name} has more than {MAX_ROWS:,} lines of links.")
    if (named := _by_headings(lines)) is not None:
        return named
    rows = [row for place, line in lines if (row := _row(place, line.strip())).fields]
    return rows[1:] if rows and _is_header(rows[0].fields, rows[1:]) else rows


def node_key(node: str) -> str:
    """The same for every way of writing one node."""
    node = unicodedata.normalize("NFKC", node)
    if re.fullmatch(r"[0-9]{1,15}(\.0+)?", node):
        return str(int(float(node)))
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0?[0-9]", node) and float(node).is_integer():
        return str(int(float(node)))
    return node.casefold()


def _cells(line: str, separator: str) -> list[str]:
    text = line if separator != " " else re.sub(r"\s", " ", line).strip()
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def _row(place: str, line: str) -> Row:
    """The line, split at the first kind of separator that gives three fields."""
    tries = []
    for separator in _SEPARATORS:
        fields = [cell for cell in _cells(line, separator) if cell]
        if len(fields) == 3 or not fields:
            return Row(place, fields, separator)
        tries.append(Row(place, fields, separator))
    return max(tries, key=lambda row: len(row.fields))


def _by_headings(lines: list[tuple[str, str]]) -> list[Row] | None:
    """The links under a header that names the three columns, which may then be among others."""
    for at, (place, line) in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            headings = _cells(line, separator)
            if (columns := _columns(headings)) is None:
                continue
            table = [(place, _cells(line, separator)) for place, line in lines[at + 1 :]]
            if any(len(cells) != len(headings) for _, cells in table):
                return None  # As where a heading has a space in it, or a line has a field too many.
            if others := [name for n, name in enumerate(headings) if name and n not in columns]:
                warn_once(f"{place}: these columns are not used: {others!r:.200}.")
            return [
                Row(place, [cells[n] for n in columns if cells[n]], separator)
                for place, cells in table
                if any(cells)
            ]
        fields = _row(place, line.strip()).fields
        if len(fields) >= 3 and _is_number(fields[2]):  # A link, so what came before is no title.
            break
    return None


def _columns(headings: list[str]) -> list[int] | None:
    words = [re.sub(r"[\W_]", "", heading).lower() for heading in headings]
    found = [[at for at, word in enumerate(words) if kind.fullmatch(word)] for kind in _HEADINGS]
    if any(len(places) != 1 for places in found):
        return None
    # A link has no direction, and named nodes are numbered in the order in which they stand.
    return [*sorted(found[0] + found[1]), *found[2]]


def _is_header(fields: list[str], others: list[Row]) -> bool:
    """A first link with a mistyped length is no header: the other lines know one of its nodes."""
    nodes = {node_key(field) for row in others for field in row.fields[:2]}
    return not any(_is_number(field) or node_key(field) in nodes for field in fields)


def _is_number(text: str) -> bool:
    try:
        float(re.sub(r"(?<=\d)[.,'\s](?=\d)", "", text))
    except ValueError:
        return False
    return True

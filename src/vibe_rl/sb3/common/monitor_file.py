"""Reads a monitor file: a `#` line with its start, then CSV. A spreadsheet may have saved it."""

import csv
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from vibe_rl.errors import UsageError
from vibe_rl.files import read_text
from vibe_rl.written_numbers import plain_numbers

MAX_BYTES = 256 << 20

_COLUMNS = ("r", "l", "t")
# A spreadsheet splits the JSON at its commas, and doubles its quotes.
_START = re.compile(r't_start"+\s*:\s*(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)')
_WORDS = {"true": True, "false": False, "": math.nan}


class MonitorFile(NamedTuple):
    start: float
    separator: str
    rows: list[dict[str, Any]]


def read_monitor_file(path: Path) -> MonitorFile:
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", read_text(path, "monitor file", MAX_BYTES))
    head = ((at, line) for at, line in enumerate(lines) if line.strip(" \t,;\r\n"))
    first, (at, header) = next(head, (0, ""))[1], next(head, (len(lines), ""))
    separator = next((mark for mark in ",;\t" if mark in header), ",")
    if not (start := _START.search(first)):
        raise _mistake(path, "its first line has no t_start")
    reader = csv.reader(lines[at:], delimiter=separator, skipinitialspace=True)
    try:
        names = [_name(cell) for cell in next(reader, _COLUMNS)]
        table = [(at + reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise _mistake(path, f"line {at + reader.line_num} is not CSV ({error})") from None
    if missing := [name for name in _COLUMNS if name not in names]:
        raise _mistake(path, f"line {at + 1} does not name the column {missing[0]}")
    if table and table[-1][0] == len(lines) and not any(table[-1][1][len(names) - 1 :]):
        table.pop()  # It lacks its last value and a line ending, so it is still being written.
    if separator != ",":
        cells = [(f"{path}:{line}", cell) for line, row in table for cell in row]
        plain = iter(plain_numbers(cells, "a number", separator=separator))
        table = [(line, [next(plain) for _ in row]) for line, row in table]
    rows = [_row(path, line, names, cells) for line, cells in table]
    return MonitorFile(float(start[1]), separator, rows)


def _name(heading: str) -> str:
    return word if (word := heading.strip().lower()) in _COLUMNS else heading.strip()


def _row(path: Path, line: int, names: list[str], cells: list[str]) -> dict[str, Any]:
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise _mistake(path, f"line {line} has {len(cells)} values for {len(names)} columns")
    row = {name: _value(text) for name, text in zip(names, cells, strict=False) if name}
    for name in _COLUMNS:
        value, text = row[name], cells[names.index(name)]
        number = type(value) in (int, float) and text.strip() and not abs(value) > 1e300
        if not (number or value in (math.inf, -math.inf)) or (name == "l" and value % 1):
            raise _mistake(path, f"line {line} has {text!r:.40} for {name}")
    return row | {"r": float(row["r"]), "l": int(row["l"]), "t": float(row["t"])}


def _value(text: str) -> Any:
    try:
        return float(text) if "." in text else int(text)
    except ValueError:
        try:
            return float(text)
        except ValueError:
            return _WORDS.get(text.strip().lower(), text)


def _mistake(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} is not as Monitor writes it: {problem}. It has a # line with t_start, and then "
        "the numbers r, l and t in columns. Mend it, or move it out of the folder."
    )

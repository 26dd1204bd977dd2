"""Reading and repairing a metrics file: UTF-8 text with one JSON object on each line."""

import codecs
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from vibe_rl.errors import StorageError, UsageError

__all__ = ["iter_metrics", "read_metrics", "truncate_metrics"]

MAX_LINE_BYTES = 1 << 20
MAX_DEPTH = 32

_log = logging.getLogger("vibe_rl")


def iter_metrics(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a JSONL file, or of the log in a run directory.

    Blank lines and `#` comments are ignored, and `NaN` or `Infinity` reads as `None`. A last line
    that a crash cut short is skipped with a warning. Other damage, a line over 1 MiB or nesting
    beyond 32 levels raises `UsageError`.
    """
    path = _locate(path)
    try:
        with path.open("rb") as file:
            number = 0
            while line := file.readline(MAX_LINE_BYTES + 1):
                number += 1
                try:
                    row = _parse(line)
                except ValueError as error:
                    if _is_torn(line):
                        _log.warning("Skipped line %d of %s, which is incomplete.", number, path)
                        return
                    raise UsageError(
                        f"{path}, line {number}: {error}. "
                        "A metrics file is UTF-8 text with one JSON object on each line."
                    ) from None
                if row is not None:
                    yield row
    except OSError as error:
        raise UsageError(f"Cannot read metrics from {path}: {error.strerror or error}.") from None


def read_metrics(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return every row that `iter_metrics` yields."""
    return list(iter_metrics(path))


def truncate_metrics(path: str | os.PathLike[str], size: int) -> None:
    """Drop what follows byte `size`, a value that `MetricsLogger.sync` returned earlier."""
    if size < 0:
        raise UsageError(f"size must be 0 or more, not {size}.")
    path = _locate(path)
    try:
        found = path.stat().st_size if path.exists() else 0
        if found < size:
            _log.warning(
                "%s should hold %d bytes but has %d, so some rows are lost.", path, size, found
            )
        if found > size:
            os.truncate(path, size)
        if mend_last_line(path) and found >= size:
            _log.warning("Byte %d of %s is inside a row, so that row was dropped.", size, path)
    except OSError as error:
        raise StorageError(f"Could not shorten {path}: {error.strerror or error}.") from error


def mend_last_line(path: Path) -> bool:
    """Make the file end with a whole line, and say whether a torn one had to go."""
    if not path.is_file():
        return False
    with path.open("r+b") as file:
        start = _start_of_last_line(file)
        file.seek(start)
        tail = file.read(MAX_LINE_BYTES)
        if not tail:
            return False
        try:
            _parse(tail)
        except ValueError:
            if _is_torn(tail):
                file.truncate(start)
                return True
        file.seek(0, os.SEEK_END)
        file.write(b"\n")
        return False


def _locate(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an unreadable parent.
        return path
    in_run, beside = path / "logs" / "metrics.jsonl", path / "metrics.jsonl"
    return beside if os.path.lexists(beside) and not os.path.lexists(in_run) else in_run


def _start_of_last_line(file: BinaryIO) -> int:
    end = file.seek(0, os.SEEK_END)
    while end > 0:
        start = file.seek(max(0, end - 65536))
        newline = file.read(end - start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        end = start
    return 0


def _is_torn(line: bytes) -> bool:
    """Whether an unreadable line is the start of a row, or the zeros that a power cut leaves."""
    text = line.removeprefix(codecs.BOM_UTF8).lstrip()
    unfinished = len(line) <= MAX_LINE_BYTES and not line.endswith(b"\n")
    # A carriage return inside means several rows, which must not be thrown away as one.
    return unfinished and text.startswith((b"{", b"\0")) and b"\r" not in text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key[:80]!r} appears twice")
            seen.add(key)
    return row


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=lambda _: None).decode


def _parse(line: bytes) -> dict[str, Any] | None:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than {MAX_LINE_BYTES:,} bytes")
    line = line.removeprefix(codecs.BOM_UTF8)
    if line.lstrip()[:1] in (b"", b"#"):
        return None
    too_deep = f"values are nested more than {MAX_DEPTH} levels deep"
    try:
        row = _decode(line.decode())
    except UnicodeDecodeError:
        raise ValueError("the text is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at column {error.pos + 1} ({error.msg})") from None
    except RecursionError:
        raise ValueError(too_deep) from None
    if not isinstance(row, dict):
        raise ValueError("the value is not an object")
    if line.count(b"{") + line.count(b"[") > MAX_DEPTH and _deeper_than(row, MAX_DEPTH):
        raise ValueError(too_deep)
    return row


def _deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)

"""Reading and repairing a metrics file: UTF-8 text with one JSON object on each line."""

import codecs
import io
import itertools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from vibe_rl.errors import StorageError, UsageError
from vibe_rl.strict_json import deeper_than, unique_keys

MAX_LINE_BYTES = 1 << 20
MAX_DEPTH = 32

_BLOCK_BYTES = 1 << 16

_log = logging.getLogger("vibe_rl")


def read_metrics(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return the rows of a JSONL file, or of the log in a run directory.

    Blank lines and `#` comments are ignored, and `NaN` or `Infinity` reads as `None`. A last line
    that a crash cut short is skipped with a warning. Other damage, a line over 1 MiB or nesting
    beyond 32 levels raises `UsageError`.
    """
    return list(itertools.chain.from_iterable(row_blocks(path)))


def row_blocks(path: str | os.PathLike[str]) -> Iterator[list[dict[str, Any]]]:
    """The rows of `read_metrics`, a few hundred at a time, so that any log fits in memory."""
    path, lines_before = _locate(path), 0
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline(MAX_LINE_BYTES + 1):
                yield _flat_rows(block) or list(_line_by_line(block, path, lines_before))
                if not block.endswith(b"\n"):  # What a writer adds now is the rest of that line.
                    return
                lines_before += block.count(b"\n")
    except OSError as error:
        raise UsageError(f"Cannot read metrics from {path}: {error.strerror or error}.") from None


def last_row(path: Path) -> dict[str, Any]:
    """The last whole row of a log that may be growing, or nothing. It reads only the end."""
    try:
        with path.open("rb") as file:
            end = _start_of_line(file, file.seek(0, os.SEEK_END))
            start = file.seek(_start_of_line(file, end - 1))
            return _parse(file.read(min(end - start, MAX_LINE_BYTES + 1))) or {}
    except (OSError, ValueError):
        return {}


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
        start = _start_of_line(file, file.seek(0, os.SEEK_END))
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


def _start_of_line(file: BinaryIO, end: int) -> int:
    """The position after the last newline that comes before `end`."""
    while end > 0:
        start = file.seek(max(0, end - _BLOCK_BYTES))
        newline = file.read(end - start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        end = start
    return 0


_decode_any = json.JSONDecoder(parse_constant=lambda _: None).decode


def _flat_rows(block: bytes) -> list[dict[str, Any]] | None:
    """Decode the lines as one array, if that surely gives what `_line_by_line` would.

    It is several times faster, and serves the logs of training runs, which nest nothing.
    """
    count = block.count(b"\n")
    # No string holds a newline. So with one brace opening each line, and no other way to nest, a
    # row can neither span lines nor be too deep.
    flat = block.count(b"{") == count == block.count(b"\n{") + 1 and b"[" not in block
    if not (flat and block.startswith(b"{") and block.endswith(b"\n")):
        return None
    if len(block) > MAX_LINE_BYTES:
        return None
    try:
        rows = _decode_any("[" + block[:-1].replace(b"\n", b",\n").decode() + "]")
    except ValueError:
        return None
    # A further value on a line shows in the first count, and a repeated key in the second.
    return rows if len(rows) == count and sum(map(len, rows)) == block.count(b":") else None


def _line_by_line(block: bytes, path: Path, lines_before: int) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.BytesIO(block), lines_before + 1):
        try:
            if (row := _parse(line)) is not None:
                yield row
        except ValueError as error:
            if not _is_torn(line):
                raise UsageError(
                    f"{path}, line {number}: {error}. "
                    "A metrics file is UTF-8 text with one JSON object on each line."
                ) from None
            _log.warning("Skipped line %d of %s, which is incomplete.", number, path)


def _is_torn(line: bytes) -> bool:
    """Whether an unreadable line is the start of a row, or the zeros that a power cut leaves."""
    text = line.removeprefix(codecs.BOM_UTF8).lstrip()
    unfinished = len(line) <= MAX_LINE_BYTES and not line.endswith(b"\n")
    # A carriage return inside means several rows, which must not be thrown away as one.
    return unfinished and text.startswith((b"{", b"\0")) and b"\r" not in text


_decode = json.JSONDecoder(object_pairs_hook=unique_keys, parse_constant=lambda _: None).decode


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
    if line.count(b"{") + line.count(b"[") > MAX_DEPTH and deeper_than(row, MAX_DEPTH):
        raise ValueError(too_deep)
    return row

"""Appending rows to a metrics file, and passing them on to backends."""

import json
import logging
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any, Protocol, Self

from vibe_rl.errors import UsageError
from vibe_rl.files import writing
from vibe_rl.metrics.jsonl import MAX_DEPTH, MAX_LINE_BYTES, mend_last_line

_log = logging.getLogger("vibe_rl")
_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


class Backend(Protocol):
    """A second destination for rows. It gets them as plain Python values, as in the file."""

    def write(self, row: Mapping[str, Any]) -> None:
        """Take one row."""

    def close(self) -> None:
        """Finish writing."""


class MetricsLogger:
    """Appends rows to a JSONL file, as strict JSON: NaN and infinities become `null`.

    A row without `wall_time` gets the seconds since the logger was made. A backend that raises is
    dropped with one warning.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, backends: Iterable[Backend] | None = None
    ) -> None:
        self.path = Path(path)
        self._backends = list(backends or ())
        self._origin = time.monotonic()
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if mend_last_line(self.path):
                _log.warning("Removed the incomplete last line of %s.", self.path)
            self._file = self.path.open("ab", buffering=0)

    def write(self, row: Mapping[str, Any]) -> None:
        """Append one row. NumPy and JAX values become Python numbers and lists."""
        self.write_rows((row,))

    def write_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Append rows with one system call. If that fails, none of them is kept."""
        now = round(time.monotonic() - self._origin, 3)
        plain_rows, lines = [], []
        for row in rows:
            plain = dict(row)
            for key, value in plain.items():
                kind = type(value)
                if not (kind is int or (kind is float and isfinite(value))):
                    plain[key] = _to_plain(value, key, depth=2)
            plain.setdefault("wall_time", now)
            line = _encode(plain)
            if len(line) >= MAX_LINE_BYTES:
                raise UsageError(
                    f"A metrics row takes {len(line):,} bytes; the limit is {MAX_LINE_BYTES:,}. "
                    "Log a summary of large arrays."
                )
            plain_rows.append(plain)
            lines.append(line)
        if not lines:
            return
        self._append(("\n".join(lines) + "\n").encode())
        for backend in tuple(self._backends):
            try:
                for plain in plain_rows:
                    backend.write(plain)
            except Exception as error:
                self._backends = [other for other in self._backends if other is not backend]
                self._warn(backend, error)
                with suppress(Exception):
                    backend.close()

    def sync(self) -> int:
        """Force the rows onto the disk, and return the size of the file in bytes."""
        with writing(self.path):
            os.fsync(self._file.fileno())
            return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        """Close the backends and the file. Closing again does nothing."""
        while self._backends:
            backend = self._backends.pop(0)
            try:
                backend.close()
            except Exception as error:
                self._warn(backend, error)
        with writing(self.path):
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _append(self, data: bytes) -> None:
        written = 0
        with writing(self.path):
            try:
                while written < len(data):
                    written += self._file.write(data[written:])
            except OSError:
                # Half a row would spoil the next one, once there is space again.
                with suppress(OSError):
                    self._file.truncate(os.fstat(self._file.fileno()).st_size - written)
                raise

    def _warn(self, backend: Backend, error: Exception) -> None:
        _log.warning(
            "%s failed and is now off (%s: %s). %s still gets every row.",
            type(backend).__name__,
            type(error).__name__,
            error,
            self.path,
        )


def _to_plain(value: Any, name: str, depth: int) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if isfinite(value) else None
    if depth > MAX_DEPTH:
        raise UsageError(f"The metric {name!r} is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {str(key): _to_plain(item, name, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain(item, name, depth + 1) for item in value]
    raise UsageError(
        f"The metric {name!r} holds a {type(value).__name__}, which JSON cannot store. "
        "Log numbers, text, or lists and dicts of them."
    )

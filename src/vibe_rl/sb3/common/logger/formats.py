"""The text formats of a logger. A file is open only while it is written, so none is left torn."""

import csv
import io
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from vibe_rl.files import write_atomically, writing
from vibe_rl.sb3.common.logger.values import Figure, HParam, Image, Video
from vibe_rl.sb3.common.printing import say
from vibe_rl.text import encodable, printable

Excluded = Mapping[str, Sequence[str]]


class FormatUnsupportedError(NotImplementedError):
    """For a format of your own to raise. Those here pass over what they cannot show."""

    def __init__(self, unsupported_formats: Sequence[str], value_description: str) -> None:
        super().__init__(
            f"A logged {value_description} cannot be written as {' or '.join(unsupported_formats)}."
            f" Pass exclude={tuple(unsupported_formats)!r} to record."
        )


class KVWriter:
    """The base of a format. `key_excluded` names, for each key, the formats to leave it out of."""

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class SeqWriter:
    """The base of a format that also takes the messages of `Logger.info` and the like."""

    def write_sequence(self, sequence: list[str]) -> None:
        raise NotImplementedError


class _TextFile:
    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self.path = Path(filename).absolute()
        write_atomically(self.path, b"")

    def write(self, text: str) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(encodable(text))

    def flush(self) -> None:
        pass


class HumanOutputFormat(KVWriter, SeqWriter):
    """A table, in which keys are grouped by what precedes their first slash."""

    def __init__(
        self, filename_or_file: str | os.PathLike[str] | TextIO, max_length: int = 36
    ) -> None:
        self.max_length = max_length
        self._file: Any = filename_or_file
        if isinstance(filename_or_file, str | os.PathLike):
            self._file = _TextFile(filename_or_file)
        elif filename_or_file is sys.stdout:
            self._file = None  # Looked up each time, because progress bars and notebooks swap it.

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        rows, heading = [], None
        for key, value in sorted(_for_text(key_values, key_excluded, "stdout", "log").items()):
            group, _, name = printable(key).partition("/")
            if name and group != heading:
                heading = group
                rows.append((f"{group}/", ""))
            text = f"{value:.3g}" if isinstance(value, float) else " ".join(str(value).split())
            if len(text) > self.max_length:
                text = text[: self.max_length - 3] + "..."
            rows.append((f"   {name}" if name else printable(key), printable(text)))
        if rows:
            left, right = (max(map(len, column)) for column in zip(*rows, strict=True))
            lines = [f"| {name:{left}} | {text:{right}} |" for name, text in rows]
            border = "-" * len(lines[0])
            self.write_sequence(["\n".join([border, *lines, border])])

    def write_sequence(self, sequence: list[str]) -> None:
        if self._file is None:
            say(*sequence)
        else:
            print(*sequence, file=self._file, flush=True)


class JSONOutputFormat(KVWriter):
    """One strict JSON object on each line, with null for a NaN or an infinity."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._file = _TextFile(filename)

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        if row := _for_text(key_values, key_excluded, "json"):
            self._file.write(json.dumps(_finite(row), default=str) + "\n")


class CSVOutputFormat(KVWriter):
    """One column for each key. A key that is new rewrites the file with one more column."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._file = _TextFile(filename)
        self.keys: list[str] = []

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        row = _for_text(key_values, key_excluded, "csv")
        if new := [key for key in row if key not in self.keys]:
            with self._file.path.open(encoding="utf-8", newline="") as file:
                earlier = [cells + [""] * len(new) for cells in csv.reader(file)][1:]
            write_atomically(
                self._file.path, _as_csv([map(printable, self.keys + new), *earlier]).encode()
            )
            self.keys += new
        if row:
            self._file.write(_as_csv([[row.get(key) for key in self.keys]]))


def filter_excluded_keys(
    key_values: Mapping[str, Any], key_excluded: Excluded, _format: str
) -> dict[str, Any]:
    return {key: x for key, x in key_values.items() if _format not in (key_excluded.get(key) or ())}


def included(values: Mapping[str, Any], excluded: Excluded, *formats: str) -> dict[str, Any]:
    """The values that none of `formats` is to leave out, with scalars as Python's own."""
    return {
        key: value.item() if hasattr(value, "item") and math.prod(value.shape) == 1 else value
        for key, value in values.items()
        if not any(name in (excluded.get(key) or ()) for name in formats)
    }


def _for_text(values: Mapping[str, Any], excluded: Excluded, *formats: str) -> dict[str, Any]:
    return {
        key: value.tolist() if hasattr(value, "tolist") else value
        for key, value in included(values, excluded, *formats).items()
        if not isinstance(value, Video | Figure | Image | HParam)
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    if hasattr(value, "tolist"):
        return _finite(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return encodable(text.getvalue())

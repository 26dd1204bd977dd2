"""Reads and checks a stage file, which is TOML."""

import math
import os
import tomllib
from collections.abc import Collection
from typing import Any

from vibe_rl.env.builtin.platformer.stage import (
    MAX_COLUMNS,
    MAX_ELEVATION,
    MAX_ENEMIES,
    MAX_HEIGHT,
    MAX_LENGTH,
    MAX_SEGMENTS,
    MAX_TIME,
    SHAPES,
    THEMES,
    Segment,
    Stage,
)
from vibe_rl.env.file_options import option_text
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

FORMAT_VERSION = 1
MAX_BYTES = 256 << 10
MAX_NAME = 40
# tomllib takes time and memory in the square of a dotted key's parts. No stage has such a key.
_MAX_DOTS_IN_A_LINE = 200


def read_stage(path: Any) -> Stage:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"The option stage is the path of a TOML file, not {path!r:.60}.")
    text = option_text(path, "stage", MAX_BYTES)
    try:
        return _stage(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _stage(text: str) -> Stage:
    top = _fields(_document(text), "the stage")
    version = _whole(top.pop("format_version", FORMAT_VERSION), "format_version", 1, 10**6)
    if version != FORMAT_VERSION:
        raise UsageError(f"format_version is {version}, but this vibe-rl reads {FORMAT_VERSION}.")
    _check_fields(top, "the stage", ("name", "time_limit", "segments"), ("theme",))
    name, listed = top["name"], top["segments"]
    if not isinstance(name, str) or not 0 < len(" ".join(name.split())) <= MAX_NAME:
        raise UsageError(f"name must be text of 1 to {MAX_NAME} characters, not {name!r:.60}.")
    limit = _whole(top["time_limit"], "time_limit, which counts decisions,", 1, MAX_TIME)
    theme = _word(top.get("theme", THEMES[0]), THEMES, "the stage", "theme")
    if not isinstance(listed, list) or not 0 < len(listed) <= MAX_SEGMENTS:
        raise UsageError(
            f"segments must be a list of 1 to {MAX_SEGMENTS:,} tables, such as "
            '[{type = "gap", length = 6}].'
        )

    segments = tuple(_segment(table, f"segment {n}") for n, table in enumerate(listed, start=1))
    _check_totals(segments)
    return Stage(" ".join(name.split()), limit, theme, segments)


def _check_totals(segments: tuple[Segment, ...]) -> None:
    columns = enemies = level = 0
    for number, segment in enumerate(segments, start=1):
        columns, level = columns + segment.length, level + segment.rise
        enemies += segment.type == "enemy"
        for count, most, what in (
            (columns, MAX_COLUMNS, "columns"),
            (enemies, MAX_ENEMIES, "enemies"),
            (abs(level), MAX_ELEVATION, "columns above or below its start"),
        ):
            if count > most:
                raise UsageError(
                    f"segment {number} ({segment.type}) takes the stage past {most:,} {what}."
                )


def _document(text: str) -> dict[str, Any]:
    lines = text.splitlines()
    for number, line in enumerate(lines, start=1):
        if line.count(".") > _MAX_DOTS_IN_A_LINE and not line.lstrip().startswith("#"):
            raise UsageError(f"line {number} has more than {_MAX_DOTS_IN_A_LINE} dots.")
    try:
        return tomllib.loads("\n".join(lines).replace("\xa0", " "))  # As pasted from a web page.
    except RecursionError:
        raise UsageError("it is nested too deeply. A stage is one list of tables.") from None
    except ValueError as error:
        raise UsageError(f"this is not valid TOML: {error!s:.200}.") from None


def _segment(table: Any, place: str) -> Segment:
    fields = _fields(table, place)
    if "type" not in fields:
        raise UsageError(f"{place} has no type. Choose from {', '.join(SHAPES)}.")
    kind = _word(fields.pop("type"), SHAPES, place, "type")
    shape, place = SHAPES[kind], f"{place} ({kind})"
    if shape.default_height is not None:
        fields.setdefault("height", shape.default_height)
    ranges = {"length": (shape.shortest, MAX_LENGTH), "height": (shape.lowest, MAX_HEIGHT)}
    required_ranges = {name: (low, high) for name, (low, high) in ranges.items() if low is not None}
    _check_fields(fields, place, required_ranges, () if kind == "step" else ("rings",))
    sizes = {
        name: _whole(fields[name], f"the {name} of {place}", *required_ranges[name])
        for name in required_ranges
    }
    rings = fields.get("rings", False)
    if not isinstance(rings, bool):
        raise UsageError(f"rings of {place} must be true or false, not {rings!r:.40}.")
    segment = Segment(kind, rings=rings, **sizes)
    if segment.length < (needed := math.ceil(abs(segment.height) * shape.steepness)):
        raise UsageError(
            f"{place} is steeper than 45 degrees. A height of {segment.height} needs a length of "
            f"{needed} or more."
        )
    return segment


def _fields(table: Any, place: str) -> dict[str, Any]:
    """A table with its keys as we spell them."""
    if not isinstance(table, dict):
        raise UsageError(f'{place} must be a table like {{type = "gap", length = 6}}.')
    fields = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in fields:
            raise UsageError(f"{place} gives {name!r:.40} twice.")
        fields[name] = value
    return fields


def _check_fields(
    fields: dict[str, Any], place: str, required: Collection[str], optional: Collection[str]
) -> None:
    known = [*required, *optional]
    for name in fields:
        if name not in known:
            raise UsageError(f"{place} takes no field {name!r:.40}. {suggestion(name, known)}")
    for name in required:
        if name not in fields:
            raise UsageError(f"{place} lacks the field {name}.")


def _word(value: Any, choices: Collection[str], place: str, field: str) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in choices:
        raise UsageError(
            f"{place} has the unknown {field} {value!r:.40}. {suggestion(word, choices)}"
        )
    return word


def _whole(value: Any, what: str, low: int, high: int) -> int:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (number and low <= value <= high and value == int(value)):
        # Python refuses to print an integer of thousands of digits.
        shown = "that" if isinstance(value, int) and abs(value) > 10**30 else f"{value!r:.40}"
        raise UsageError(f"{what} must be a whole number from {low} to {high:,}, not {shown}.")
    return int(value)

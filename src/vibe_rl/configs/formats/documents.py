"""Reads a config file, in the format that its name says, with the line of every key."""

import itertools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vibe_rl.configs.formats.ini_file import parse_ini
from vibe_rl.configs.formats.slips import JSON_SLIPS, doubts, likely_cause
from vibe_rl.configs.formats.yaml_file import MAX_VALUES, parse_yaml
from vibe_rl.configs.layers import Table, check_version
from vibe_rl.errors import UsageError
from vibe_rl.files import read_text
from vibe_rl.run_dir.config_file import MAX_CONFIG_BYTES, parse_config

log = logging.getLogger("vibe_rl")

# Reading and checking this much takes up to about a second.
MAX_TEXT_BYTES = 256 << 10

_PARSERS = {".yaml": parse_yaml, ".yml": parse_yaml, ".ini": parse_ini, ".cfg": parse_ini}
SUFFIXES = (*_PARSERS, ".json")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"(?P<key>(?=\s*:))?|\n')


def read_document(path: str | os.PathLike[str]) -> Table:
    """The file's nested settings. A run's directory stands for its config.json."""
    document = parse_document(path)
    for doubt in doubts(document):
        log.warning("%s", doubt)
    return document


def parse_document(path: str | os.PathLike[str]) -> Table:
    """`read_document` without its warnings, for a first look at a file."""
    path = Path(path)
    path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112 (never raises)
    parse = _PARSERS.get(path.suffix.lower())
    text = read_text(path, "config", MAX_TEXT_BYTES if parse else MAX_CONFIG_BYTES, pipe=True)
    if parse:
        check_version(document := parse(text, str(path)))
        return document
    if path.suffix.lower() != ".json" and not text.lstrip().startswith("{"):
        raise UsageError(f"Cannot tell the format of {path}. End it in .yaml, .ini or .json.")
    try:
        config = parse_config(text, path)
    except UsageError as error:
        raise UsageError(f"{error}{likely_cause(text, JSON_SLIPS)}") from None
    lines = list(itertools.islice(_key_lines(text), MAX_VALUES + 1))
    if len(lines) > MAX_VALUES:
        raise UsageError(f"Cannot read the config {path}: it has more than {MAX_VALUES:,} keys.")
    return _with_places(config, iter(lines), str(path))


def _key_lines(text: str) -> Iterator[int]:
    """The line of each key of valid JSON, in order."""
    line = 1
    for token in _JSON_TOKEN.finditer(text):
        line += token[0] == "\n"
        if token["key"] is not None:
            yield line


def _with_places(value: Any, lines: Iterator[int], name: str) -> Any:
    if isinstance(value, list):
        return [_with_places(item, lines, name) for item in value]
    if not isinstance(value, dict):
        return value
    table = Table(name)
    for key, item in value.items():
        line = next(lines, None)  # None for a format_version that the file leaves out.
        table.put(key, _with_places(item, lines, name), f"{name}:{line}" if line else None)
    return table

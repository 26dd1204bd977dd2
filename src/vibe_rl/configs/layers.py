"""One source's settings under dotted keys, each with the place where it was written."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.options import convert, listed
from vibe_rl.run_dir.config_file import FORMAT_VERSION, MAX_CONFIG_DEPTH
from vibe_rl.strict_json import deeper_than

log = logging.getLogger("vibe_rl")

OPTION_SECTIONS = ("env_kwargs", "eval_env_kwargs")
SECTIONS = ("algo", "runner", *OPTION_SECTIONS)
ENV_SETTINGS = ("env_id", "env_wrappers", "eval_env_id", "eval_env_wrappers")
# Keys that describe a file, or choose what its settings are laid over.
HEADER = (
    *("format_version", "library_version", "eval_env", "encoder", "custom_optimizer"),
    *("preset", "algorithm"),
)
NUMBER = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

_PREFIX = "VIBE_RL_"
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Table(dict[str, Any]):
    """A dict that knows where it comes from.

    A key's place, such as `a.yaml:3` or a variable's name, goes in front of errors about it.
    Flags and dicts have only a `source`, since their errors are about the call in hand.
    """

    def __init__(self, source: str = "dict") -> None:
        super().__init__()
        self.source = source
        self.places: dict[str, str] = {}

    def put(self, key: str, value: Any, place: str | None) -> None:
        if place is not None:
            if key in self.places:
                raise UsageError(
                    f"{place}: {key:.60} appears twice; the first is at {self.places[key]}. "
                    "Remove one."
                )
            self.places[key] = place
        self[key] = value

    def origin(self, key: str) -> str:
        return self.places.get(key, self.source)


@contextlib.contextmanager
def placed(place: str | None) -> Iterator[None]:
    """Put `place` in front of a `UsageError`."""
    try:
        yield
    except UsageError as error:
        if place is None:
            raise
        raise UsageError(f"{place}: {error}") from None


def dotted(source: Mapping[str, Any]) -> Table:
    """`{"algo": {"lr": 1}}` as `{"algo.lr": 1}`. Only an environment's options keep their case."""
    if not isinstance(source, Mapping):
        raise UsageError(f"Settings come in a dict, but these are {source!r:.60}.")
    flat = Table(source.source) if isinstance(source, Table) else Table()
    for key, value in source.items():
        section, dot, field = str(key).partition(".")
        section, place = plain_name(section), _place(source, key)
        if dot or section not in SECTIONS:
            entries = [(field, value, place)]
        elif isinstance(value, Mapping):
            dot, entries = ".", [(name, item, _place(value, name)) for name, item in value.items()]
        elif value is None:  # A heading whose lines are all commented out.
            entries = []
        else:
            with placed(place):
                raise UsageError(f"{section} must hold settings by name, but is {value!r:.60}.")
        for name, item, where in entries:
            name = str(name) if section in OPTION_SECTIONS else plain_name(name)
            flat.put(section + dot + name, without_places(item) if where else item, where)
    return flat


def check_version(source: Table) -> None:
    """Refuse settings whose format is newer than this version knows."""
    with placed(source.places.get("format_version")):
        version = convert(source.get("format_version", FORMAT_VERSION), int, "format_version")
        if not 1 <= version <= FORMAT_VERSION:
            raise UsageError(
                f"format_version is {version}, and this vibe-rl reads {FORMAT_VERSION}."
            )


def variables() -> Table:
    """The settings in the environment, as in `VIBE_RL_ALGO__LR=1e-3`. An empty one is unset."""
    found, ignored = Table("variable"), []
    for name, text in sorted(os.environ.items()):
        if not (name.upper().startswith(_PREFIX) and text.strip()):
            continue
        section, dot, field = name[len(_PREFIX) :].partition("__")
        section, text = section.lower(), text.strip()
        if not dot and section not in ENV_SETTINGS:
            ignored.append(name)
        elif section in OPTION_SECTIONS:
            field = field.lower() if field.isupper() else field
            found.put(f"{section}.{field}", guess(text, name), name)
        else:
            found.put(f"{section}.{field.lower()}" if dot else section, unquoted(text), name)
    if ignored:  # No error, as the user's own scripts may have variables with our prefix.
        log.warning("Ignoring %s. A setting is spelt like %sALGO__LR.", listed(ignored), _PREFIX)
    return found


def guess(text: str, name: str) -> Any:
    """An environment's option, which has no declared type: a number, a word, JSON or else text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        if NUMBER.fullmatch(text):
            number = float(text)
            if "." in text or not number.is_integer():
                return number
            return int(number) if "e" in text.lower() else int(text)
        value = json.loads(text) if text.startswith(("[", "{", '"')) else text
    except (ValueError, RecursionError):
        raise UsageError(f"{name} is not a valid number or JSON: {text:.60}") from None
    if deeper_than(value, MAX_CONFIG_DEPTH):
        raise UsageError(f"{name} is nested more than {MAX_CONFIG_DEPTH} levels deep.")
    return value


def unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def plain_name(name: object) -> str:
    return str(name).strip().lower().replace("-", "_")


def without_places(value: Any) -> Any:
    """A file's value as plain dicts and lists, fit to hand to an environment."""
    if isinstance(value, Table):
        return {key: without_places(item) for key, item in value.items()}
    if type(value) is list:
        return [without_places(item) for item in value]
    return value


def _place(source: Mapping[str, Any], key: str) -> str | None:
    return source.places.get(key) if isinstance(source, Table) else None

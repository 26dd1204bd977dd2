"""Typed, checked configuration fields.

Every value reaches a config through `convert`, whether it comes from Python, a file or a flag.
"""

import dataclasses
import difflib
import functools
import heapq
import itertools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar, Literal, TypeVar

from vibe_rl.errors import UsageError

T = TypeVar("T")

MAX_INTEGER = 2**63 - 1
MAX_FLOAT = 3.4028234663852886e38  # The largest float32, in which training computes.
EXPECTED = {bool: "true or false", int: "a whole number", float: "a finite number"}
MAX_TUPLE_LENGTH = 64
_MAX_COMPARED = 200  # Choices that difflib sees. It takes up to a millisecond for each.
_MAX_LISTED = 100
SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_BOOLEANS = SWITCHES | {"true": True, "1": True, "false": False, "0": False}


def option(
    default: T,
    help: str = "",
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    static: bool = False,
) -> T:
    """A dataclass field with a line of help and a range. A tuple's range holds for each item.

    In an environment's params, JAX never traces a `static` field, so it may decide a shape.
    """
    limits = {"above": above, "at_least": at_least, "at_most": at_most}
    return dataclasses.field(default=default, metadata={"help": help, "static": static, **limits})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Base of the config dataclasses: converts and checks every field on construction."""

    section: ClassVar[str]

    def __post_init__(self) -> None:
        kinds = field_types(type(self))
        for field in dataclasses.fields(self):
            name = f"{self.section}.{field.name}"
            value = _checked(getattr(self, field.name), kinds[field.name], field, name)
            object.__setattr__(self, field.name, value)


def checked(config_class: type, field: str, value: Any, name: str) -> Any:
    """`value` as the field would hold it, in type and in range. `name` is for the message."""
    fields = {known.name: known for known in dataclasses.fields(config_class)}
    return _checked(value, field_types(config_class)[field], fields[field], name)


def _checked(value: Any, kind: Any, field: dataclasses.Field, name: str) -> Any:
    value = convert(value, kind, name)
    for item in value if isinstance(value, tuple) else (value,):
        if item is not None:
            check_range(item, field.metadata, name)
    return value


def field_types(config_class: type) -> dict[str, Any]:
    """The annotation of each field of a dataclass."""
    return dict(_field_types(config_class))


@functools.cache  # Resolving annotations is slow, and every setting of every source needs them.
def _field_types(config_class: type) -> dict[str, Any]:
    hints = typing.get_type_hints(config_class)
    return {field.name: hints[field.name] for field in dataclasses.fields(config_class)}


def check_field_types(config_class: type) -> None:
    """Refuse a config class with a field that `convert` cannot read, or that has no default."""

    def readable(kind: Any) -> bool:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin in (types.UnionType, typing.Union, tuple):
            return arguments[1:] in ((type(None),), (...,)) and readable(arguments[0])
        return origin is Literal or kind in _CONVERTERS

    kinds = field_types(config_class)
    for field in dataclasses.fields(config_class):
        if not readable(kinds[field.name]) or field.default is dataclasses.MISSING:
            raise UsageError(
                f"{config_class.__name__}.{field.name} needs a default, and one of the types bool, "
                "int, float, str, Literal[...], tuple[X, ...] and X | None."
            )


def convert(value: Any, kind: Any, name: str) -> Any:
    """`value`, which may be text, as a `kind`. `name` is for the error message."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if value is None or (isinstance(value, str) and value.lower() in ("none", "null")):
            return None
        return convert(value, arguments[0], name)
    if origin is Literal:
        if isinstance(value, str) and value.strip().lower() in arguments:
            return value.strip().lower()
        raise refusal(name, "one of " + ", ".join(arguments), value)
    if origin is tuple:
        if value is None or (isinstance(value, str) and value.strip().lower() == "none"):
            return ()
        items = re.findall(r"""[^\s,()\[\]"']+""", value) if isinstance(value, str) else value
        items = [items] if isinstance(items, numbers.Real) else items
        if not isinstance(items, list | tuple) or len(items) > MAX_TUPLE_LENGTH:
            like = "names, like a,b" if arguments[0] is str else "numbers, like 64,64"
            raise refusal(name, f"a list of at most {MAX_TUPLE_LENGTH} {like}", value)
        if arguments[0] is str:  # A Tuple's entries are named by number.
            items = [str(item) if type(item) is int else item for item in items]
        return tuple(convert(item, arguments[0], name) for item in items)
    return _CONVERTERS[kind](value, name)


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The choice that is most like `word`, if their similarity is at least `cutoff` out of 1."""
    word = word[:100]
    pairs = set(itertools.pairwise(word))
    likely = heapq.nlargest(
        _MAX_COMPARED,
        choices,
        key=lambda choice: len(pairs.intersection(itertools.pairwise(choice))),
    )
    return next(iter(difflib.get_close_matches(word, likely, 1, cutoff)), None)


def suggestion(word: str, choices: Iterable[str], *, listing: bool = True) -> str:
    """A sentence that offers the closest choice. If none is close, it lists them or is empty."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if match := closest(word.lower(), by_lower_case):
        return f"Did you mean {by_lower_case[match]}?"
    return f"Choose from {listed(choices)}." if listing else ""


def listed(names: Sequence[str]) -> str:
    """The names with commas between them. Of very many, it gives the first and a count."""
    more = len(names) - _MAX_LISTED
    return ", ".join(name[:100] for name in names[:_MAX_LISTED]) + f" and {more:,} more" * (
        more > 0
    )


def _to_bool(value: Any, name: str) -> bool:
    text = str(value).strip().lower()
    if text not in _BOOLEANS:
        raise refusal(name, EXPECTED[bool], value)
    return _BOOLEANS[text]


def _to_int(value: Any, name: str) -> int:
    try:
        # Decimal reads 1e6 and 1_000_000, and keeps digits that a float would round.
        number = Decimal(str(value))
    except (InvalidOperation, ValueError):
        raise refusal(name, EXPECTED[int], value) from None
    if not number.is_finite() or number != number.to_integral_value():
        raise refusal(name, EXPECTED[int], value)
    if number.copy_abs() > MAX_INTEGER:
        raise refusal(name, "a whole number below 2**63", value)
    return int(number)


def _to_float(value: Any, name: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_FLOAT:
        raise refusal(name, EXPECTED[float], value)
    return number


def _to_str(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise refusal(name, "text", value)
    return os.fspath(value)


_CONVERTERS = {bool: _to_bool, int: _to_int, float: _to_float, str: _to_str}


def check_range(value: Any, limits: Mapping[str, Any], name: str) -> None:
    """Refuse a number outside `limits`, which has any of `option`'s three."""
    above, low, high = (limits.get(key) for key in ("above", "at_least", "at_most"))
    if (
        (above is not None and value <= above)
        or (low is not None and value < low)
        or (high is not None and value > high)
    ):
        bounds = (("above", above), ("at least", low), ("at most", high))
        expected = " and ".join(f"{word} {limit}" for word, limit in bounds if limit is not None)
        raise refusal(name, expected, value)


def refusal(name: str, expected: str, value: Any) -> UsageError:
    shown = repr(value)
    shown = shown if len(shown) <= 60 else shown[:57] + "..."
    return UsageError(f"{name} must be {expected}, but is {shown}.")


def bounded_int(value: Any, name: str, low: int, high: int) -> int:
    """`value`, which may be text, as an `int` from `low` to `high`."""
    number = _to_int(value, name)
    if not low <= number <= high:
        raise refusal(name, f"from {low} to {high:,}", number)
    return number


def whole_number(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an `int`. NumPy and JAX scalars count too."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if (
        isinstance(number, bool)
        or not isinstance(number, numbers.Integral)
        or int(number) < minimum
    ):
        raise UsageError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(number)


def shown_value(value: Any) -> str:
    """A value as a flag would spell it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)

"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma.

`1.200` and `1,200` are each 1.2 in some countries and 1200 in others. The other numbers of the same
file say which mark is the decimal one, and where they do not, nothing is guessed.
"""

import functools
import logging
import math
import re
from collections.abc import Sequence
from typing import Any

from vibe_rl.errors import UsageError

log = logging.getLogger("vibe_rl")

_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPACED = re.compile(r"[-+]?\d{1,3}(?:['\u2019\s]\d{3})+(?:[.,]\d+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[.,]\d{3})+[.,]\d+")


def plain_numbers(
    cells: Sequence[tuple[str, Any]], what: str, *, separator: str = "", largest: float = math.inf
) -> list[Any]:
    """Each value in the form that `float` reads. One that is no written number stays as it is.

    `cells` are the places and values of one file's numbers, and `what` names one in a message.
    A `separator` between fields hints at the decimal mark. No number is meant to exceed `largest`.
    """
    values = [_without_spaces(value) for _, value in cells]
    unsure = {at for at, value in enumerate(values) if _is_unsure(value, largest)}
    marks = {_mark(value) for at, value in enumerate(values) if at not in unsure} - {None}
    whole = [float(value) for value in values if _is_whole(value)] if unsure else []
    longest = max(whole, default=None)
    doubts = []
    for at, ((place, _), value) in enumerate(zip(cells, values, strict=True)):
        if isinstance(value, str) and _GROUPED.fullmatch(value):
            raise UsageError(
                f"{place}: {what} has no mark between thousands, but this is {value!r:.40}. "
                "Write it as in 1050 or 1050.5."
            )
        if at not in unsure or marks == {_mark(value)}:
            continue
        if marks or "," in value or separator == ";":
            raise UsageError(_ambiguous(place, what, value))
        if separator != "," and longest is not None:  # A program would give them all decimals.
            if longest >= 100:
                raise UsageError(_ambiguous(place, what, value))
            doubts.append(f"{_ambiguous(place, what, value)} It is read as {float(value):g}.")
    if doubts:
        warn_once(doubts[0])
    return [x.replace(",", ".") if isinstance(x, str) and _mark(x) else x for x in values]


@functools.cache
def warn_once(message: str) -> None:
    """One command reads the same file several times."""
    log.warning("%s", message)


def _without_spaces(value: Any) -> Any:
    """A space or an apostrophe between digits can only stand between thousands."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    return re.sub(r"['\u2019\s]", "", text) if _SPACED.fullmatch(text) else text


def _is_unsure(value: Any, largest: float) -> bool:
    either = isinstance(value, str) and _EITHER.fullmatch(value)
    return bool(either) and abs(int(re.sub("[.,]", "", value))) <= largest


def _is_whole(value: Any) -> bool:
    return (type(value) is int and abs(value) < 2**63) or (type(value) is str and value.isdecimal())


def _mark(value: Any) -> str | None:
    if isinstance(value, str):
        return found[1] if (found := _DECIMAL.fullmatch(value)) else None
    return "." if isinstance(value, float) else None


def _ambiguous(place: str, what: str, text: str) -> str:
    whole, small = re.sub("[.,]", "", text), text.rstrip("0").rstrip(".,")
    small = f"{text}0" if small == text else small
    return (
        f"{place}: {what} has no mark between thousands, but {text!r} is ambiguous and may "
        f"hold one. Write {whole} or {small}, whichever is meant."
    )

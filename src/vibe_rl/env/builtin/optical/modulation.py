"""How many slots a request needs, by its rate and the length of its path."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vibe_rl.env.file_options import option_text
from vibe_rl.errors import UsageError
from vibe_rl.options import convert
from vibe_rl.written_numbers import plain_numbers

MAX_BYTES = 1 << 20
MAX_FORMATS = 32
_LONGEST_REACH = 100_000  # That anyone would write with a mark between thousands.

# The DEFAULT assumption of the FUSION simulator (github.com/SDNNetSim/FUSION, MIT licence).
# For each rate in Gb/s: the reach in km and the slots of QPSK, 16-QAM and 64-QAM.
_FUSION_DEFAULT = {
    25.0: ((22160, 1), (9500, 1), (3664, 1)),
    50.0: ((11080, 2), (4750, 1), (1832, 1)),
    100.0: ((5540, 4), (2375, 2), (916, 2)),
    200.0: ((2770, 8), (1187, 4), (458, 3)),
    400.0: ((1385, 16), (594, 8), (229, 6)),
}

Formats = tuple[tuple[float, int], ...]  # Reach in km, and slots.


@dataclasses.dataclass(frozen=True)
class Modulation:
    formats: tuple[Formats, ...]  # For each rate that requests can have.

    def table(self, km: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A class for each length, and the fewest slots [class, rate], which are 0 out of reach."""
        reaches = sorted({reach for formats in self.formats for reach, _ in formats})
        slots = [
            [
                min((n for reach, n in formats if reach >= top), default=0)
                for formats in self.formats
            ]
            for top in [*reaches, math.nan]  # The last class is beyond every reach.
        ]
        return np.searchsorted(reaches, km).astype(np.int32), np.array(slots, np.int32)


def by_reach(rates: Sequence[float], slot_width: float, reaches: Sequence[float]) -> Modulation:
    """A symbol has one bit at any length, and one more for each of `reaches` that covers a path."""
    limits = [math.inf, *sorted(reaches, reverse=True)]

    def slots(rate: float, bits: int) -> int:
        return min(max(math.ceil(rate / (slot_width * bits) - 1e-9), 1), 2**20)

    return Modulation(
        tuple(tuple((km, slots(rate, m)) for m, km in enumerate(limits, 1)) for rate in rates)
    )


def by_table(rates: Sequence[float], source: Any, assumption: str) -> Modulation:
    """`source` is "DEFAULT", or a JSON file or a dict of `{assumption: {rate: {format: ...}}}`."""
    table: Mapping[float, Formats]
    if isinstance(source, str) and source.upper() == "DEFAULT":
        name, table = "The DEFAULT modulation table", _FUSION_DEFAULT
    else:
        name = "modulation" if isinstance(source, Mapping) else str(source)
        table = _table(read_assumption(source, assumption, parse_float=str), name)
    if missing := [rate for rate in rates if rate not in table]:
        raise UsageError(
            f"{name} has no entry for {missing[0]:g} Gb/s. Choose rates from "
            f"{', '.join(f'{rate:g}' for rate in table):.200}, or add it."
        )
    return Modulation(tuple(table[rate] for rate in rates))


def read_assumption(source: Any, assumption: str, parse_float: type = float) -> Mapping[str, Any]:
    """The part of a modulation file, or of a dict of that shape, under `assumption`."""
    name, document = "modulation", source
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        text = option_text(source, "modulation file", MAX_BYTES, cp1252=True)
        try:
            document = json.loads(text, parse_float=parse_float)
        except json.JSONDecodeError as error:
            raise UsageError(f"{name}:{error.lineno}: this is not JSON. {error.msg}.") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{name} is nested too deeply, or a number is too long.") from None
    assumptions = _lowered(document, name)
    if assumption.lower() not in assumptions:
        raise UsageError(
            f"{name} has no mod_assumption {assumption!r:.40}. "
            f"It has {', '.join(map(str, document)):.200}."
        )
    return _mapping(assumptions[assumption.lower()], f"{name}: {assumption}")


def _mapping(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not value:
        raise UsageError(f"{name} must be a table with entries, but is {value!r:.60}.")
    return value


def _lowered(value: Any, name: str) -> dict[str, Any]:
    return {str(key).lower(): item for key, item in _mapping(value, name).items()}


def _table(entries: Mapping[str, Any], name: str) -> dict[float, Formats]:
    """Numbers may come as text, since only that shows whether 5.540 may be meant as 5540."""
    rows = []
    for rate, formats in entries.items():
        if len(_mapping(formats, f"{name}: {rate}")) > MAX_FORMATS:
            raise UsageError(f"{name}: {rate} has more than {MAX_FORMATS} formats.")
        for label, entry in formats.items():
            rows.append((rate, place := f"{name}: {rate}.{label}", _lowered(entry, place)))

    def column(key: str, kind: type, largest: float) -> list[Any]:
        cells = [(f"{place}.{key}", fields.get(key)) for _, place, fields in rows]
        values = plain_numbers(cells, "a number", largest=largest)
        return [convert(value, kind, cell[0]) for cell, value in zip(cells, values, strict=True)]

    found: dict[Any, list[tuple[float, int]]] = {rate: [] for rate in entries}
    columns = column("max_length", float, _LONGEST_REACH), column("slots_needed", int, 10_000)
    for (rate, place, _), reach, slots in zip(rows, *columns, strict=True):
        if reach < 0 or not 1 <= slots <= 2**20:
            raise UsageError(
                f"{place} needs a max_length from 0 and slots_needed from 1, "
                f"but has {reach:g} and {slots}."
            )
        found[rate].append((reach, slots))
    rates = plain_numbers([(name, rate) for rate in found], "a rate", largest=10_000)
    return {
        convert(rate, float, f"{name}: a rate"): tuple(sorted(formats, reverse=True))
        for rate, formats in zip(rates, found.values(), strict=True)
    }

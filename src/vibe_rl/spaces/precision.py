"""Finds the entries of an observation that float32, in which agents compute, cannot carry."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from vibe_rl.spaces.layout import Part, plain_key

HUGE = 1e19  # Variances and losses are squares, and float32 ends at 3.4e38.
NEARLY_HUGE = 1e15  # Sums of such values, and sums of their squares, can still overflow.
LARGE_REWARD = 1e6  # Far more than a network that starts near 1 can grow to in a run.
ENOUGH_STEPS = 64  # For an entry to have shown its spread.

_EXACT_INTEGERS = 2**24
_FEWEST_LEVELS = 16  # An entry's spread must cover this many float32 values.
# A spread below both of these is a constant with rounding errors, and no signal.
_NOISE, _RELATIVE_NOISE = 1e-4, 1e-12


def entry_name(part: Part, index: int) -> str:
    """The entry at a flat index, as code would write it: `obs['arm'][0, 2]`."""
    keys = "".join(f"[{plain_key(key)!r}]" for key in part.path)
    place = [int(at) for at in np.unravel_index(index, part.space.shape)]
    return f"obs{keys}{place or ''}"


def at_risk(space: Any) -> bool:
    """Whether a member of `space` may be rounded by float32, or be huge."""
    if not isinstance(space, Box) or space.dtype.itemsize < 4 or not space.low.size:
        return False
    if space.dtype == np.float64:
        return True
    reach = max(-float(space.low.min()), float(space.high.max()))
    return reach > (HUGE if space.dtype.kind == "f" else _EXACT_INTEGERS)


def too_large(name: str, value: float) -> str:
    return (
        f"{name} reaches {value:.3g}, which is too large to compute with in float32. "
        "Scale it down in the environment, to about 1."
    )


class Spread:
    """The least and the greatest value so far of each entry of a part, before any rounding."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self._ends: Sequence[np.ndarray] = ()

    def add(self, values: Any) -> None:
        """Take members of the part's space, with any axes in front."""
        rows = np.reshape(values, (-1, math.prod(self.part.space.shape)))
        rows = np.concatenate([rows, *self._ends])
        self._ends = np.fmin.reduce(rows, keepdims=True), np.fmax.reduce(rows, keepdims=True)

    def problems(self) -> Iterator[tuple[str, str]]:
        """The kind of each problem, and a message about the first entry that has it."""
        if not self._ends:
            return
        low, high = (end[0] for end in self._ends)
        size = np.maximum(-low.astype(float), high.astype(float))
        size[~np.isfinite(size)] = 0  # A NaN or an infinity is reported as such.
        if (huge := np.flatnonzero(size > HUGE)).size:
            yield "huge", too_large(entry_name(self.part, huge[0]), size[huge[0]])
        if low.dtype == np.float32:  # The environment has done the rounding itself.
            return
        with np.errstate(all="ignore"):
            spread = (high - low).astype(float)  # Subtracted first, as int64 has more digits.
            gap = np.spacing(size.astype(np.float32))
        signal = spread > np.clip(_RELATIVE_NOISE * size, _RELATIVE_NOISE, _NOISE)
        if (lost := np.flatnonzero(signal & (size > 0) & (spread < _FEWEST_LEVELS * gap))).size:
            at = lost[0]
            more = f" The same goes for {lost.size - 1:,} more of its entries." * (lost.size > 1)
            message = (
                f"{entry_name(self.part, at)} varies by only {spread[at]:g} near {low[at]:.7g}. "
                f"Agents compute in float32, which there has steps of {gap[at]:g}, so they see "
                f"little or none of that. In the environment, subtract {low[at]} from it, divide "
                f"by {spread[at]:g}, and give its space bounds that fit the result.{more}"
            )
            yield "rounded", message

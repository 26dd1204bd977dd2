"""Which row of a table an observation belongs to."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, MultiBinary

from vibe_rl.errors import UsageError
from vibe_rl.spaces.actions import bounded
from vibe_rl.spaces.layout import Part, unpacked
from vibe_rl.spaces.masks import MASK_KEY, choices
from vibe_rl.types import PyTree

_MAX_EXACT = 256  # Whole numbers get a cell each, unless their range is wider than this.
_ADVICE = "Choose keys with algo.obs_keys, lower algo.bins, or use dqn or ppo."


class _Grid(NamedTuple):
    """Each entry of a part falls in one of `counts` cells of equal `width`, from `low`."""

    low: np.ndarray
    width: np.ndarray
    counts: np.ndarray


class TableIndex:
    """Every combination of the entries' cells has a row.

    A space cannot say that a vector is one-hot. Where a table of all combinations would pass
    `limit`, vectors of values from 0 to 1 are taken to be, from the longest down, and `broken`
    tells when one is not.
    """

    def __init__(
        self, parts: tuple[Part, ...], *, use_mask: bool, bins: int, actions: int, limit: int
    ) -> None:
        self._limit, self._actions = limit, actions
        self._parts = {
            place: part
            for place, part in enumerate(parts)
            if use_mask or part.path[:1] != (MASK_KEY,)
        }
        self._grids = {place: _grid(part, bins) for place, part in self._parts.items()}
        self._full_size = self._digits(actions)
        self.one_hot: list[int] = []
        sizes = {
            at: math.prod(p.space.shape) for at, p in self._parts.items() if _may_be_one_hot(p)
        }
        for place in sorted(sizes, key=lambda place: -sizes[place]):
            if self._too_large(actions):  # One cell for each entry, and one for all zeros.
                self._grids[place] = _Grid(np.zeros(1), np.ones(1), np.array([sizes[place] + 1]))
                self.one_hot.append(place)
        if self._too_large(actions):
            raise self._refusal(self._digits(actions), "")
        self.rows = math.prod(n for grid in self._grids.values() for n in grid.counts.tolist())

    def __call__(self, obs: PyTree) -> jax.Array:
        """The rows [B] of observations [B, ...]."""
        parts = unpacked(obs).parts
        rows = jnp.zeros(len(parts[0]), jnp.int32)
        for place, (low, width, counts) in self._grids.items():
            values = parts[place].reshape(len(rows), -1)
            if place in self.one_hot:
                values = jnp.where(values.any(axis=1), values.argmax(axis=1) + 1, 0)[:, None]
            if jnp.issubdtype(values.dtype, jnp.floating) or np.any(width != 1):
                # XLA turns a division into this product. Written out, an export rounds the same
                # way, so a value on the edge between two cells falls in the same one.
                per_unit = 1 / width.astype(np.float32)
                cells = jnp.floor((values.astype(jnp.float32) - low[None]) * per_unit[None])
            else:
                cells = values.astype(jnp.int32) - low[None].astype(np.int32)
            cells = jnp.clip(cells, 0, counts[None] - 1).astype(jnp.int32)
            strides = np.cumprod(counts[::-1])[::-1] // counts
            rows = rows * int(counts.prod()) + (cells * strides[None]).sum(axis=1, dtype=jnp.int32)
        return rows

    def broken(self, obs: PyTree) -> jax.Array:
        """1 plus the place of a part that was taken to be one-hot and is not, or else 0."""
        found = jnp.int32(0)
        for place in self.one_hot:
            values = unpacked(obs).parts[place]
            values = values.reshape(len(values), -1)
            sound = ((values == 0) | (values == 1)).all() & ((values != 0).sum(axis=1) <= 1).all()
            found = jnp.where(sound, found, place + 1)
        return found

    def not_one_hot(self, broken: int) -> UsageError:
        return self._refusal(
            self._full_size, f", as {self._parts[broken - 1].label} is not one-hot"
        )

    def _digits(self, actions: int) -> float:
        """The table's entries, as a power of ten."""
        return math.log10(actions) + sum(np.log10(g.counts).sum() for g in self._grids.values())

    def _too_large(self, actions: int) -> bool:
        return self._digits(actions) > math.log10(self._limit + 0.5)

    def _refusal(self, digits: float, cause: str) -> UsageError:
        size = f"{round(10**digits):,}" if digits < 12 else f"about 10^{digits:.0f}"
        return UsageError(
            f"The table would have {size} entries{cause}, but algo.max_table_size is "
            f"{self._limit:,}. {_ADVICE}{self._keys_that_fit()}"
        )

    def _keys_that_fit(self) -> str:
        """The flag that leaves out every Box, where the rest makes a table."""
        kept = tuple(part for part in self._parts.values() if not isinstance(part.space, Box))
        if not 0 < len(kept) < len(self._parts):
            return ""
        try:
            TableIndex(kept, use_mask=True, bins=1, actions=self._actions, limit=self._limit)
        except UsageError:
            return ""
        return f" It fits with: --algo.obs_keys {','.join(part.name for part in kept)}"


def _grid(part: Part, bins: int) -> _Grid:
    space: Any = part.space
    if not isinstance(space, Box):
        counts = np.array(choices(space))
        low = np.broadcast_to(getattr(space, "start", 0), space.shape).ravel()
        return _Grid(low, np.ones(len(counts)), counts)
    if bins == 1:
        return _Grid(*np.ones((3, space.low.size), int))
    if not bounded(space).all():
        raise UsageError(
            f"A table needs finite bounds, but the space of {part.label} is {space}. Give it "
            "bounds, choose other keys with algo.obs_keys, or use dqn or ppo."
        )
    low, high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
    if np.issubdtype(space.dtype, np.floating):
        span, counts = np.where(high > low, high - low, 1), np.where(high > low, bins, 1)
    else:
        span = high - low + 1
        counts = np.where(span <= max(bins, _MAX_EXACT), span, bins).astype(int)
    return _Grid(low, span / counts, counts)


def _may_be_one_hot(part: Part) -> bool:
    space = part.space
    unit = isinstance(space, Box) and np.all(space.low == 0) and np.all(space.high == 1)
    return bool(unit or isinstance(space, MultiBinary)) and math.prod(space.shape) > 2

"""Reads one quantity from a log, and turns one or several such series into a curve."""

import contextlib
import dataclasses
import sys
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vibe_rl.metrics.jsonl import row_blocks
from vibe_rl.plotting.bootstrap import central, resample_weights
from vibe_rl.plotting.config import DefaultRadius, PlotConfig
from vibe_rl.plotting.smoothing import smooth_ema, smooth_window

_MAX_GRID_POINTS = 2000
_WINDOW_SHARE = 0.02  # Of the x axis, on each side.
_BAND_RESAMPLES = 2000
_PLAIN_TYPES = {int, float, bool, type(None)}


class Curve(NamedTuple):
    """Points in the order of `x`."""

    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Series:
    """A log's rows in the order of `x`, which may repeat. `weight` counts each row's episodes."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    of_episodes: bool = False


@dataclasses.dataclass(frozen=True)
class Summary:
    """Several curves on one grid. At each `x`, only the `count` curves that reach it take part."""

    x: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    """The sample standard deviation, or 0 where there is one curve."""
    count: np.ndarray
    values: np.ndarray
    """A row for each curve, with NaN beyond its ends."""

    def band(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper edges of a band of one of `PlotConfig.shaded`'s kinds."""
        if kind != "ci":
            spread = self.std / np.sqrt(self.count) if kind == "stderr" else self.std
            return self.mean - spread, self.mean + spread
        # One resampling of the runs serves every `x`, with the drawn runs that reach it. A draw
        # that has none of them counts as the middle.
        present = ~np.isnan(self.values)
        weights = resample_weights(len(self.values), _BAND_RESAMPLES)
        offsets = weights @ np.where(present, self.values - self.mean, 0)
        shares = weights @ present
        low, high = central(np.divide(offsets, shares, out=offsets, where=shares > 0))
        return self.mean + low, self.mean + high


def read_series(log: Path, x_key: str, y_key: str) -> Series:
    """The rows that have a finite number under both keys."""
    # A loss that shares a row with `episodes` is not a mean over those episodes.
    per_episode = y_key.startswith("episode_")
    parts = [np.empty((3, 0))]
    for rows in row_blocks(log):
        rows = [row for row in rows if y_key in row]
        x, y = _column(rows, x_key), _column(rows, y_key)
        episodes = _column(rows, "episodes") if per_episode else np.ones(len(rows))
        weight = np.where(np.isfinite(episodes) & (episodes > 0), episodes, 1)
        parts.append(np.stack([x, y, weight])[:, np.isfinite(x) & np.isfinite(y)])
    table = np.concatenate(parts, axis=1)
    x, y, weight = table[:, np.argsort(table[0], kind="stable")]
    return Series(x, y, weight, per_episode)


def numeric_keys(log: Path) -> set[str]:
    """The keys that could be plotted."""
    keys: set[str] = set()
    for rows in row_blocks(log):
        keys |= {key for row in rows for key in row if key not in keys and _is_number(row[key])}
    return keys


def smoothed(series: Series, config: PlotConfig) -> Curve:
    """Smooth the rows, then merge those that share an `x` into their mean."""
    radius = config.smooth_radius
    if config.smooth_mode == "ema":
        return merged(series, smooth_ema(series.y, radius, weights=series.weight))
    if series.of_episodes and isinstance(radius, DefaultRadius):
        return merged(series, _mean_of_nearby_episodes(series, radius))
    return merged(series, smooth_window(series.y, radius, weights=series.weight))


def merged(series: Series, y: np.ndarray) -> Curve:
    """One point for each `x`, from a value for each row."""
    x, index = np.unique(series.x, return_inverse=True)
    return Curve(x, np.bincount(index, y * series.weight) / np.bincount(index, series.weight))


def summarise(curves: list[Curve]) -> Summary:
    """Interpolate the curves onto one grid, without extending any past its own ends."""
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    if len(grid) > _MAX_GRID_POINTS:
        ends = [curve.x[end] for curve in curves for end in (0, -1)]
        grid = np.union1d(np.linspace(grid[0], grid[-1], _MAX_GRID_POINTS), ends)
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    count = np.sum(~np.isnan(values), axis=0)
    grid, values, count = grid[count > 0], values[:, count > 0], count[count > 0]
    mean = np.nanmean(values, axis=0)
    variance = np.nansum((values - mean) ** 2, axis=0) / np.maximum(count - 1, 1)
    return Summary(grid, mean, np.sqrt(variance), count, values)


def _mean_of_nearby_episodes(series: Series, radius: int) -> np.ndarray:
    """Over `radius` episodes on each side, or over a share of the axis where that holds more.

    With many environments, a few rows span only a moment, in which like episodes end together.
    And a row that is the mean of thousands would drown the rows around it.
    """
    x, weight = series.x, series.weight
    middle, reach = weight.cumsum() - weight / 2, _WINDOW_SHARE * (x[-1] - x[0])
    first = np.minimum(middle.searchsorted(middle - radius), x.searchsorted(x - reach))
    last = np.maximum(
        middle.searchsorted(middle + radius, "right"), x.searchsorted(x + reach, "right")
    )
    # About the median, a flat stretch stays flat however long the sums grow.
    level = np.median(series.y)
    sums, counts = (np.append(0, v.cumsum()) for v in ((series.y - level) * weight, weight))
    return level + (sums[last] - sums[first]) / (counts[last] - counts[first])


def _column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
    """What is not a finite number in a row is not one in the result."""
    values = list(map(dict.get, rows, repeat(key), repeat(np.nan)))
    if set(map(type, values)) <= _PLAIN_TYPES:  # NumPy would read text as a number.
        with contextlib.suppress(OverflowError):
            return np.array(values, float)
    return np.array([value if _is_number(value) else None for value in values], float)


def _is_number(value: Any) -> bool:
    # Booleans count, so that a flag such as `is_success` smooths into a rate.
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max

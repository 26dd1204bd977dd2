"""Draws curves with matplotlib. It avoids pyplot, which picks a backend and keeps figures alive."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from vibe_rl.plotting.colors import get_colors
from vibe_rl.plotting.config import PlotConfig, axis_label
from vibe_rl.plotting.labels import add_legend, label_axes
from vibe_rl.plotting.series import Curve, Series, merged, smoothed, summarise

_PARTIAL: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--"}
_CROWDED_POINTS = 500  # From here on, a noisy line fills an area.
_MAX_LINE_POINTS = 4000  # Over three for each pixel of the default width.


def draw_figure(
    groups: dict[str, list[Series]], config: PlotConfig, x_key: str, y_key: str
) -> Figure:
    """One curve for each group, in the style that is active."""
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.12)
    figure = Figure(figsize=config.figsize, dpi=config.dpi, layout=layout)
    FigureCanvasAgg(figure)
    axes = figure.add_subplot()

    lines, labels = [], []
    for (name, group), color in zip(groups.items(), get_colors(len(groups)), strict=True):
        if len(group) == 1:
            lines.append(_draw_run(axes, group[0], config, color))
            labels.append(name)
        else:
            lines.append(_draw_mean(axes, group, config, color))
            labels.append(f"{name} ({len(group)} runs)")
    if any(line.get_linestyle() == "--" for line in axes.lines):
        lines.append(Line2D([], [], color="grey", **_PARTIAL))
        labels.append("only some of the runs")

    add_legend(axes, lines, labels)
    xlabel, ylabel = axis_label(config.xlabel, x_key), axis_label(config.ylabel, y_key)
    label_axes(axes, config.title or "", xlabel, ylabel)
    # Ticks take their look from the style when they are first drawn, so that must happen now.
    figure.draw_without_rendering()
    return figure


def _draw_run(axes: Axes, series: Series, config: PlotConfig, color: str) -> Line2D:
    curve = smoothed(series, config)
    line = _draw_line(axes, curve, color=color, linewidth=2, zorder=3)
    # Parallel episodes end at one step, and a line through each of them would be a spike.
    raw = merged(series, series.y)
    if not np.array_equal(curve.y, raw.y):
        alpha = 0.12 if len(raw.x) > _CROWDED_POINTS else 0.25
        _draw_line(axes, raw, color=color, linewidth=0.8, alpha=alpha)
    return line


def _draw_mean(axes: Axes, group: list[Series], config: PlotConfig, color: str) -> Line2D:
    summary = summarise([smoothed(series, config) for series in group])
    x, mean = summary.x, summary.mean
    complete = summary.count == len(group)
    line = _draw_line(axes, Curve(x[complete], mean[complete]), color=color, linewidth=2, zorder=3)

    shown = complete.copy()
    for part in _partial_stretches(x, complete):
        shown[part] = True
        _draw_line(axes, Curve(x[part], mean[part]), color=color, **_PARTIAL)

    if config.shaded != "none":
        low, high = summary.band(config.shaded)
        shown &= summary.count > 1
        if np.count_nonzero(shown) == 1:  # A band at one point would have no width.
            axes.vlines(x[shown], low[shown], high[shown], color=color, alpha=0.2, linewidth=8)
        else:
            axes.fill_between(x, low, high, shown.tolist(), color=color, alpha=0.2, linewidth=0)
    return line


def _partial_stretches(x: np.ndarray, complete: np.ndarray) -> list[slice]:
    """The parts of the grid that only some runs reach, and that are long enough to matter."""
    inside = np.flatnonzero(complete)
    if len(inside) == 0:
        return [slice(None)]
    # Seeds never log their first and last episodes at quite the same step. Drawing those slivers
    # would end every curve with a jump to the value of a single seed.
    sides = slice(inside[0] + 1), slice(inside[-1], None)
    return [side for side in sides if np.ptp(x[side]) > 0.05 * np.ptp(x)]


def _draw_line(axes: Axes, curve: Curve, **look: Any) -> Line2D:
    is_point = len(curve.x) == 1
    # A style may cycle through dashes, which here have a meaning.
    look.setdefault("linestyle", "-")
    return axes.plot(*_thinned(curve), marker="o" if is_point else "", **look)[0]


def _thinned(curve: Curve) -> Curve:
    """Keep the ends and each short stretch's extremes, which looks the same and draws quickly."""
    count = len(curve.x)
    if count <= _MAX_LINE_POINTS:
        return curve
    width = -(-2 * count // _MAX_LINE_POINTS)
    stretches = np.pad(curve.y, (0, -count % width), mode="edge").reshape(-1, width)
    starts = np.arange(0, count, width)
    extremes = starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)
    keep = np.unique(np.concatenate([[0, count - 1], *extremes]))
    return Curve(curve.x[keep], curve.y[keep])

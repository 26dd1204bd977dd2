"""Draws curves with matplotlib. It avoids pyplot, which picks a backend and keeps figures alive."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from vibe_rl.plotting.colors import get_colors
from vibe_rl.plotting.config import PlotConfig, axis_label
from vibe_rl.plotting.series import Curve, Series, smoothed, summarise

# A `$` or `_` in a title or a directory's name is not markup.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_PARTIAL: dict[str, Any] = {"linewidth": 1.2, "linestyle": "--"}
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

    # A legend may drop a label that starts with an underscore, so the words go in afterwards.
    legend = axes.legend(lines, ["curve"] * len(lines), loc="best", frameon=True)
    legend.set_in_layout(False)
    for line, text, label in zip(lines, legend.get_texts(), labels, strict=True):
        line.set_label(label)
        text.set(text=label, **_PLAIN_TEXT)

    axes.set_xlabel(axis_label(config.xlabel, x_key), **_PLAIN_TEXT)
    axes.set_ylabel(axis_label(config.ylabel, y_key), **_PLAIN_TEXT)
    if config.title:
        axes.set_title(config.title, **_PLAIN_TEXT)
    if max(map(abs, axes.get_xlim())) >= 10_000:
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
    axes.ticklabel_format(axis="y", useOffset=False)
    # Ticks take their look from the style when they are first drawn, so that must happen now.
    figure.draw_without_rendering()
    return figure


def _draw_run(axes: Axes, series: Series, config: PlotConfig, color: str) -> Line2D:
    curve = smoothed(series, config)
    line = _draw_line(axes, curve, color=color, linewidth=2, zorder=3)
    if not np.array_equal(curve.y, series.y):
        _draw_line(axes, Curve(series.x, series.y), color=color, linewidth=0.8, alpha=0.25)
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


def _short_number(value: float, _position: int | None) -> str:
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:.12g}{suffix}"
    return f"{value:.12g}"

"""Draws blocking against load."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vibe_rl.blocking.measurement import Blocking
from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.plotting import PlotConfig, get_colors
from vibe_rl.plotting.plot import output_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_blocking(
    results: Sequence[Blocking], save_path: str | os.PathLike[str] | None = None
) -> Figure:
    """A curve for each method, with its confidence intervals. It is saved, if given a path."""
    import matplotlib.style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    if not results:
        raise UsageError("There are no results to plot.")
    config = PlotConfig()
    output = None if save_path is None else output_path(save_path, config)
    with matplotlib.style.context(config.style):
        figure = Figure(figsize=(7, 4.5), dpi=config.dpi, layout="constrained")
        FigureCanvasAgg(figure)
        _draw(figure.add_subplot(), results)
        figure.draw_without_rendering()
        if output is not None:
            picture = io.BytesIO()
            figure.savefig(picture, format=output.suffix[1:].lower())
            write_atomically(output, picture.getvalue())
    return figure


def _draw(axes: Axes, results: Sequence[Blocking]) -> None:
    from matplotlib.ticker import LogLocator

    from vibe_rl.plotting.labels import add_legend, label_axes

    names, curves = list(dict.fromkeys(result.method for result in results)), []
    for name, color, marker in zip(names, get_colors(len(names)), itertools.cycle("osD^v")):
        points = sorted(result[1:5] for result in results if result.method == name)
        load, mean, low, high = np.array(points).T
        errors = 100 * np.stack([mean - low, high - mean])
        curves.append(axes.errorbar(load, 100 * mean, errors, color=color, marker=marker, ms=4))
    shares = [result.blocking for result in results]
    if 0 < 5 * min(shares) < max(shares):  # A logarithmic axis has no place for 0.
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axes.set_ylim(bottom=0)
    label_axes(axes, "Blocking against load", "Load (Erlang)", "Blocked requests (%)")
    add_legend(axes, curves, names)

"""Reward curves from monitor files."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.monitor import load_results, read_columns

__all__ = [
    "EPISODES_WINDOW",
    "POSSIBLE_X_AXES",
    "X_EPISODES",
    "X_TIMESTEPS",
    "X_WALLTIME",
    "load_results",
    "plot_curves",
    "plot_results",
    "rolling_window",
    "ts2xy",
    "window_func",
]

X_TIMESTEPS, X_EPISODES, X_WALLTIME = "timesteps", "episodes", "walltime_hrs"
POSSIBLE_X_AXES = [X_TIMESTEPS, X_EPISODES, X_WALLTIME]
EPISODES_WINDOW = 100

Curve = tuple[np.ndarray, np.ndarray]


def ts2xy(data_frame: Any, x_axis: str) -> Curve:
    """When each episode of `load_results` ended, and its return."""
    returns, lengths, seconds = (np.asarray(data_frame[name]) for name in "rlt")
    axes = {
        X_TIMESTEPS: lengths.cumsum(),
        X_EPISODES: np.arange(len(returns)),
        X_WALLTIME: seconds / 3600,
    }
    if x_axis not in axes:
        raise UsageError(f"x_axis must be one of {', '.join(axes)}, not {x_axis!r}.")
    return axes[x_axis], returns


def rolling_window(array: np.ndarray, window: int) -> np.ndarray:
    """A view with one more axis, which holds each `window` values in a row of the last one."""
    return np.lib.stride_tricks.sliding_window_view(array, window, axis=-1)


def window_func(
    var_1: np.ndarray, var_2: np.ndarray, window: int, func: Callable[..., Any]
) -> Curve:
    """`func` of each `window` values in a row of `var_2`, and `var_1` at the last of them."""
    if len(var_2) < window:
        return var_1[:0], var_2[:0]
    return var_1[window - 1 :], func(rolling_window(var_2, window), axis=-1)


def plot_curves(
    xy_list: Sequence[Curve], x_axis: str, title: str, figsize: tuple[float, float] = (8, 2)
) -> None:
    """Draw each episode and a moving mean on a pyplot figure, for the caller to show or save."""
    from matplotlib import pyplot

    from vibe_rl.plotting.labels import label_axes

    figure = pyplot.figure(title, figsize=figsize)
    axes = figure.gca()
    for x, y in xy_list:
        axes.scatter(x, y, s=2, alpha=0.3, linewidths=0)  # Or many would hide their mean.
        axes.plot(*window_func(x, y, EPISODES_WINDOW, np.mean))
    label_axes(axes, str(title), x_axis, "Episode return")
    axes.set_xlim(left=0)
    figure.tight_layout()


def plot_results(
    dirs: Sequence[str | os.PathLike[str]],
    num_timesteps: float | None,
    x_axis: str,
    task_name: str,
    figsize: tuple[float, float] = (8, 2),
) -> None:
    """`plot_curves` for each folder's episodes that ended within `num_timesteps`."""
    curves = []
    for folder in dirs:
        columns = read_columns(folder)
        x, y = ts2xy(columns, x_axis)
        kept = columns["l"].cumsum() <= (np.inf if num_timesteps is None else num_timesteps)
        curves.append((x[kept], y[kept]))
    plot_curves(curves, x_axis, task_name, figsize)

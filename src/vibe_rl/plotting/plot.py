"""From run directories to a figure."""

from __future__ import annotations

import dataclasses
import io
import logging
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from vibe_rl.errors import UsageError
from vibe_rl.files import check_writable, write_atomically
from vibe_rl.options import closest, whole_number
from vibe_rl.plotting.config import FORMATS, PlotConfig, check_choice
from vibe_rl.plotting.groups import group_by_config
from vibe_rl.plotting.runs import Paths, Run, group_runs, locate_runs, title_of
from vibe_rl.plotting.series import Series, numeric_keys, read_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_log = logging.getLogger(__name__)
# A style is global to the process, and seeds that train in threads each draw a curve.
_DRAWING = threading.Lock()


def plot_reward_curve(
    run_dirs: Paths,
    x_key: str = "step",
    y_key: str = "episode_return",
    smooth: int | None = None,
    style: str | None = None,
    group_by: str = "auto",
    config: PlotConfig | None = None,
    save_path: str | os.PathLike[str] | None = None,
) -> Figure:
    """Plot `y_key` against `x_key` for one or more run directories or JSONL files.

    With `group_by="auto"`, runs of one algorithm on one environment become a mean with a band; with
    `"config"`, only runs that differ in nothing but the seed do; with `"none"`, each run is its own
    curve. `smooth` and `style` override `smooth_radius` and `style` of `config`. The figure is
    written to `save_path`, if there is one, and returned.
    """
    config = _overridden(config, smooth, style)
    check_choice("group_by", group_by, ("auto", "config", "none"))
    for name, key in (("x_key", x_key), ("y_key", y_key)):
        if not isinstance(key, str):
            raise UsageError(f"{name} must be the name of a metric, not {key!r}.")
    output = None if save_path is None else output_path(save_path, config)
    _check_style(config.style)
    series = read_usable(locate_runs(run_dirs), x_key, y_key)
    runs = list(series)
    found = group_by_config(runs) if group_by == "config" else group_runs(runs, group_by)
    groups = {label: [series[run] for run in members] for label, members in found.items()}
    if config.title is None:
        config = dataclasses.replace(config, title=title_of(runs))
    return plot_groups(groups, x_key, y_key, config, output)


def plot_training(run_dirs: Paths, save_path: Path) -> None:
    """The curve that training leaves behind."""
    try:
        plot_reward_curve(run_dirs, save_path=save_path)
    except UsageError:  # No training episode has ended, but every run has an evaluation.
        plot_reward_curve(run_dirs, y_key="eval_return", save_path=save_path)


def read_usable(runs: list[Run], x_key: str, y_key: str) -> dict[Run, Series]:
    """The series of the runs that have both keys, with a warning for each of the others."""
    usable = {run: series for run in runs if len((series := read_series(run.log, x_key, y_key)).x)}
    if not usable:
        raise _nothing_to_plot(runs, x_key, y_key)
    for run in runs:
        if run not in usable:
            _log.warning("Left out %s, where no row has both %s and %s.", run.log, x_key, y_key)
    return usable


def plot_groups(
    groups: dict[str, list[Series]], x_key: str, y_key: str, config: PlotConfig, output: Path | None
) -> Figure:
    """A curve for each group."""
    with _DRAWING:
        import matplotlib.style

        from vibe_rl.plotting.figure import draw_figure

        with matplotlib.style.context(config.style):
            figure = draw_figure(groups, config, x_key, y_key)
            if output is not None:
                picture = io.BytesIO()
                figure.savefig(picture, format=output.suffix[1:].lower(), dpi=config.dpi)
                write_atomically(output, picture.getvalue())
    return figure


def output_path(save_path: str | os.PathLike[str], config: PlotConfig) -> Path:
    """The file to write: `save_path`, with the suffix of `config.save_format` if it has none."""
    if not isinstance(save_path, str | os.PathLike):
        raise UsageError(f"save_path must be a path, not {save_path!r}.")
    path = Path(save_path)
    check_writable(path)
    if path.is_dir() or os.fspath(save_path).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a directory. Name a file, such as {path / 'curve.png'}.")
    if not path.suffix:
        return path.with_name(f"{path.name}.{config.save_format}")
    check_choice(f"The suffix of {path}", path.suffix[1:].lower(), FORMATS)
    return path


def _overridden(config: PlotConfig | None, smooth: int | None, style: str | None) -> PlotConfig:
    if config is None:
        config = PlotConfig()
    if not isinstance(config, PlotConfig):
        raise UsageError(f"config must be a PlotConfig, not {type(config).__name__}.")
    if smooth is not None:
        whole_number("smooth", smooth, 0)
        config = dataclasses.replace(config, smooth_radius=smooth)
    return config if style is None else dataclasses.replace(config, style=style)


def _check_style(style: str) -> None:
    with _DRAWING:
        import matplotlib.style

    known = ["default", *matplotlib.style.available]
    if style not in known and not Path(style).is_file():
        match = closest(style, known, cutoff=0.5) or "default or ggplot"
        raise UsageError(f"matplotlib has no style {style!r}. Try {match}, or a style file.")


def _nothing_to_plot(runs: list[Run], x_key: str, y_key: str) -> UsageError:
    keys = {key for run in runs for key in numeric_keys(run.log)}
    where = str(runs[0].log) if len(runs) == 1 else f"the {len(runs)} runs"
    if not keys:
        return UsageError(f"There are no metrics in {where} yet.")
    absent = [key for key in (y_key, x_key) if key not in keys]
    expected = f"a number for {absent[0]!r}" if absent else f"both {x_key!r} and {y_key!r}"
    return UsageError(f"No row of {where} has {expected}. The keys are {', '.join(sorted(keys))}.")

"""The `plot` command."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from vibe_rl.arguments import Parser
from vibe_rl.errors import UsageError
from vibe_rl.plotting.config import BANDS, PlotConfig
from vibe_rl.text import printable

_log = logging.getLogger(__name__)

# Flags that are fields of PlotConfig, which holds their defaults and checks their values.
_CONFIG_FLAGS = (
    "smooth_radius",
    "smooth_mode",
    "shaded",
    "title",
    "xlabel",
    "ylabel",
    "style",
    "figsize",
    "dpi",
    "save_format",
)


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(prog=prog, description="Draw a logged value against the steps, for runs.")
    add_arguments(parser)
    run(parser.parse_args(args))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help="a run, a directory of runs or a JSONL file"
    )

    add = parser.add_argument_group("which runs").add_argument
    add("--run-dirs", nargs="+", action="extend", default=[], metavar="RUN", help="more runs")
    add("--experiment-name", metavar="NAME", help="every run called NAME in the base directory")
    add("--base-dir", default="runs", metavar="DIR", help="where to look (default: runs)")
    add(
        "--compare",
        action="store_true",
        help="one curve for each algorithm; with no run named, take all in the base directory",
    )
    add(
        "--group-by",
        choices=("auto", "config", "none"),
        default="auto",
        help="average the runs of an algorithm on an environment (auto, the default), only "
        "those that differ in nothing but the seed (config), or draw each alone",
    )

    add = parser.add_argument_group("what to draw").add_argument
    add("--x-key", default="step", metavar="KEY", help="the x axis (default: step)")
    add(
        "--y-key",
        default="episode_return",
        metavar="KEY",
        help="(default: episode_return, or without that eval_return)",
    )
    add("--smooth-radius", type=integer, metavar="N", help="0 for no smoothing (default: 10)")
    add("--smooth-mode", choices=("window", "ema"), help="the moving average (default: window)")
    add("--shaded", choices=BANDS, help="the band on a mean (default: std)")

    add = parser.add_argument_group("the picture").add_argument
    add("--title", metavar="TEXT", help="(default: the algorithm and the environment)")
    add("--xlabel", metavar="TEXT", help="(default: the x key in words)")
    add("--ylabel", metavar="TEXT", help="(default: the y key in words)")
    add("--style", metavar="NAME", help="a matplotlib style or style file")
    add("--figsize", nargs="+", metavar="INCHES", help="width and height (default: 8 6)")
    add("--dpi", type=integer, metavar="N", help="dots per inch (default: 150)")
    add("--save-format", metavar="FORMAT", help="for an output without a suffix (default: png)")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="(default: in artifacts/ for one run, in the current directory for several)",
    )


def run(args: argparse.Namespace) -> None:
    """Draw the plot, save it and print its path."""
    from vibe_rl.plotting.plot import output_path, plot_reward_curve

    if args.compare and args.group_by == "none":
        raise UsageError("--compare groups runs by algorithm, so leave out --group-by none.")
    given = {name: value for name in _CONFIG_FLAGS if (value := getattr(args, name)) is not None}
    if "figsize" in given:
        given["figsize"] = _inches(given["figsize"])
    config = PlotConfig(**given)

    paths = [Path(path) for path in (*args.runs, *args.run_dirs)]
    if args.experiment_name is not None or (args.compare and not paths):
        paths += _discover(args.base_dir, args.experiment_name)
    if not paths:
        raise UsageError("Name a run to plot, or find runs with --experiment-name or --compare.")

    y_key = _usual_key(paths) if args.y_key == "episode_return" else args.y_key
    name = f"{_default_name(args.x_key, y_key)}.{config.save_format}"
    output = output_path(args.output or default_folder(paths) / name, config)
    plot_reward_curve(
        paths, args.x_key, y_key, group_by=args.group_by, config=config, save_path=output
    )
    if args.group_by == "auto":
        _point_out_mixtures(paths)
    print(printable(output))


def integer(text: str) -> int:
    """Read `100`, `1_000` or `1e3`. argparse quotes this function's name in its message."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


def _usual_key(paths: list[Path]) -> str:
    """Runs such as those of `bc` play no episodes but their evaluations."""
    from vibe_rl.plotting.runs import locate_runs
    from vibe_rl.plotting.series import row_blocks

    logs = [run.log for run in locate_runs(paths)]
    for key in ("episode_return", "eval_return"):
        if any(key in row for log in logs for rows in row_blocks(log) for row in rows):
            if key == "eval_return":
                _log.warning("No training episode has ended, so this draws eval_return.")
            return key
    return "episode_return"


def _inches(words: list[str]) -> tuple[float, ...]:
    text = " ".join(words)
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise UsageError(f"--figsize takes a width and a height, as in 8 6, not {text}.") from None


def _discover(base_dir: str, experiment_name: str | None) -> list[Path]:
    from vibe_rl.plotting.runs import runs_at
    from vibe_rl.run_dir import find_runs

    found = [run.root for run in find_runs(base_dir, experiment_name)]
    logged = [path for path in found if runs_at(path)]
    if not logged:
        called = "" if experiment_name is None else f" called {experiment_name!r}"
        latest = ", ".join(run.root.name for run in find_runs(base_dir)[-5:])
        fix = f"The latest there are {latest}." if latest else "Say where with --base-dir."
        raise UsageError(f"No run{called} in {base_dir} has metrics. {fix}")
    for path in found:
        if path not in logged:
            _log.warning("Left out %s, which has no metrics.", path)
    return logged


def _point_out_mixtures(paths: list[Path]) -> None:
    from vibe_rl.plotting.groups import differing, training_settings
    from vibe_rl.plotting.runs import group_runs, locate_runs

    for label, runs in group_runs(locate_runs(paths), "auto").items():
        if keys := differing([training_settings(run.config) for run in runs if run.config]):
            _log.warning(
                "The curve %r averages runs that differ in %s. --group-by config separates them.",
                label,
                ", ".join(keys[:3]) + " and more" * (len(keys) > 3),
            )


def default_folder(paths: list[Path]) -> Path:
    """Where a picture of the runs at `paths` goes."""
    from vibe_rl.plotting.runs import locate_runs
    from vibe_rl.run_dir import RunDir

    runs = locate_runs(paths)
    if len(runs) == 1 and runs[0].root is not None:
        return RunDir.at(runs[0].root).artifacts
    if len(paths) == 1 and paths[0].is_dir():  # The parent of them all.
        return RunDir.at(paths[0]).artifacts
    return Path()


def _default_name(x_key: str, y_key: str) -> str:
    name = "reward_curve" if y_key == "episode_return" else f"{y_key}_curve"
    if y_key == "reward":  # Its natural name is taken.
        name = "reward_key_curve"
    if x_key != "step":
        name += f"_by_{x_key}"
    return re.sub(r"[^\w-]+", "_", name)

"""The `compare` command."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from vibe_rl.arguments import Parser
from vibe_rl.cli.plot import default_folder
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.experiments.comparison import compare
from vibe_rl.experiments.reports import FORMATS
from vibe_rl.files import write_atomically
from vibe_rl.plotting.config import PlotConfig
from vibe_rl.plotting.plot import output_path
from vibe_rl.text import printable

log = logging.getLogger("vibe_rl")

_SUFFIXES = {".txt": "text", ".md": "markdown", ".csv": "csv", ".json": "json"}


def main(args: Sequence[str], prog: str) -> None:
    known = _parser(prog).parse_intermixed_args(args)
    outputs = {Path(name): _format_of(Path(name)) for name in known.output}
    picture = known.plot and output_path(known.plot, PlotConfig())
    comparison = compare(
        known.runs,
        metric=known.metric,
        lower_is_better=known.lower_is_better,
        unfinished=known.unfinished,
    )
    for warning in comparison.warnings:
        log.warning("%s", printable(warning))
    for path, name in outputs.items():
        write_atomically(path, FORMATS[name](comparison).encode())
    if not known.no_plot:
        picture = picture or default_folder([*map(Path, known.runs)]) / "comparison.png"
        try:
            comparison.plot(picture)
            log.info("The curves are in %s", picture)
        except (UsageError, StorageError) as error:
            if known.plot:
                raise
            log.warning("%s Put the curves elsewhere with --plot.", error)  # Another user's runs.
    sys.stdout.write(FORMATS[known.format](comparison))


def _parser(prog: str) -> Parser:
    parser = Parser(
        prog=prog,
        description="Group runs by their config, and give each group's final score with a 95% "
        "bootstrap interval, the probability that one group improves on another, and curves.",
    )
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run, a directory of runs or a JSONL file")
    add("--metric", default="eval_return", metavar="KEY", help="(default: eval_return)")
    add("--lower-is-better", action="store_true", help="the metric is a cost")
    add("--unfinished", action="store_true", help="also count runs that have not finished")
    add("-o", "--output", action="append", default=[], metavar="FILE",
        help="also write a .txt, .md, .csv or .json file; may be repeated")  # fmt: skip

    add = parser.add_mutually_exclusive_group().add_argument
    add("--format", choices=FORMATS, default="text", help="what to print (default: text)")
    for name in ("json", "csv", "markdown"):
        add(f"--{name}", action="store_const", const=name, dest="format", help=f"--format {name}")

    add = parser.add_mutually_exclusive_group().add_argument
    add("--plot", metavar="FILE",
        help="the curves (default: comparison.png; for one directory, in artifacts/)")  # fmt: skip
    add("--no-plot", action="store_true", help="draw no curves")
    return parser


def _format_of(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise UsageError(
            f"--output is {path}, but takes a file that ends in one of {', '.join(_SUFFIXES)}. "
            "For the curves, use --plot."
        )
    return _SUFFIXES[path.suffix.lower()]

"""The `tune` command."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from vibe_rl.configs.flags import add_worker_flags, named_encoder, parse_train
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.user_modules import users_code
from vibe_rl.experiments.reports import number_layout
from vibe_rl.experiments.tuning.search import SearchResult, tune
from vibe_rl.experiments.tuning.space import read_space
from vibe_rl.launch.jax_settings import share_accelerator
from vibe_rl.options import shown_value
from vibe_rl.text import printable, printable_lines, shell_word

_OPTIONS = (
    *("trials", "space", "seeds", "test_seeds", "prune", "metric", "lower_is_better"),
    *("storage", "study_name", "workers", "ray"),
)


def main(args: Sequence[str], prog: str) -> int:
    description = "Search for hyperparameters with Optuna, from a config given as for train."
    request = parse_train(
        args, prog=prog, description=description, more=_add_flags, comments=_space
    )
    given = {name: getattr(request.flags, name) for name in _OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    return tune_and_report(request.config, request.run_dir, request.encoder, **options)


def tune_and_report(
    config: TrainConfig, run_dir: str | None, encoder: str | None, **options: Any
) -> int:
    share_accelerator()
    with users_code():
        options["encoder"] = named_encoder(encoder)
        result = tune(config, run_dir=run_dir, progress_bar=True, **options)
    for line in _report(result):
        print(printable(line))
    if result.best is None and all(trial.state != "running" for trial in result.trials):
        last = printable_lines(result.trials[-1].error)
        print(f"error: Every trial failed. The last: {last}", file=sys.stderr)
        return 1
    return 0


def _add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the search").add_argument
    add("--trials", metavar="N", help="in all, with those of earlier commands (default: 20)")
    add("--space", metavar="FILE", help="what to search, in YAML (default: the algorithm's own)")
    add("--seeds", metavar="N", help="runs in a trial (default: 3)")
    add("--test-seeds", metavar="N", help="fresh runs of the winner (default: 5)")
    add("--no-prune", dest="prune", action="store_false", help="train every trial to the end")
    add("--metric", metavar="KEY", help="a value of the final evaluation (default: eval_return)")
    add("--lower-is-better", action="store_true", help="the metric is a cost")
    add("--storage", metavar="URL", help="a database that several machines share")
    add("--study-name", metavar="NAME", help="the study in it (default: the run's name)")
    add_worker_flags(parser)


def _space(config: TrainConfig, flags: argparse.Namespace) -> list[str]:
    space = read_space(flags.space, config)
    return [printable(f"Searched: {key} {one}") for key, one in space.items()]


def _report(result: SearchResult) -> list[str]:
    states = Counter(trial.state for trial in result.trials)
    lines = [f"search: {result.run_dir}"]
    lines.append(f"trials: {', '.join(f'{count} {state}' for state, count in states.items())}")
    if (best := result.best) is None or best.score is None:
        return lines
    layout = number_layout([best.score])
    lines.append(f"best:   trial {best.number}, which scored {best.score:{layout}}")
    lines += [f"        {key} {shown_value(value)}" for key, value in best.settings.items()]
    if result.test:
        failed = sum(run.error is not None for run in result.test)
        score = "nothing" if result.test_score is None else format(result.test_score, layout)
        more = f", not counting {failed} that failed" if failed else ""
        lines.append(f"test:   {score} on {len(result.test) - failed} fresh seed(s){more}")
    return [*lines, f"config: vibe-rl train --config {shell_word(result.config_path)}"]

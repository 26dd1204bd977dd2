"""The `resume` command."""

import argparse
from collections.abc import Sequence
from typing import Any

from vibe_rl.arguments import Parser
from vibe_rl.cli.train import train_and_report, train_seeds_and_report
from vibe_rl.configs.flags import add_encoder_flag, add_worker_flags, split_settings
from vibe_rl.configs.overrides import resolve, resumed
from vibe_rl.errors import UsageError
from vibe_rl.experiments.records import SEARCH_FILE, SEEDS_FILE, stored_search, stored_seeds
from vibe_rl.run_dir import RunDir


def main(args: Sequence[str], prog: str) -> int | None:
    rest, settings = split_settings(args, presets=False)
    known = _parser(prog).parse_args(rest)
    run = RunDir.at(known.run)
    if (run / SEARCH_FILE).is_file():
        _refuse(known, ("seeds",), f"the search {run}")
        return _resume_search(run, known, settings)
    if not run.config_path.is_file():
        raise UsageError(f"{run} is not a run directory: it has no config.json.")
    record, many = run.load_config(), (run / SEEDS_FILE).is_file()
    name, config = resumed(run, record, settings, encoder=bool(known.encoder))
    if not config.env_id:
        call = "train_seeds" if many else "vibe_rl.train"
        how = "runner.resume set" if many else "overrides={'runner.resume': True}"
        raise UsageError(
            f"{run} was trained on an environment object. Repeat its {call} call with {how}."
        )
    if many:
        _refuse(known, ("trials", "storage"), f"the seeds in {run}")
        seeds = known.seeds or len(stored_seeds(run))
        return train_seeds_and_report(name, config, str(run), seeds, known)
    _refuse(known, ("seeds", "trials", "storage", "workers", "ray"), f"the single run {run}")
    train_and_report(name, config, str(run), known.encoder)
    return None


def _parser(prog: str) -> Parser:
    parser = Parser(
        prog=prog,
        usage="%(prog)s RUN [--runner.total_timesteps N] [--runner.FIELD VALUE] [options]",
        description="Continue a run from its latest checkpoint. A larger budget extends it. "
        "Intervals and outputs may change; settings that shape the training may not.",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="a run directory, the parent of seeds, or a search")
    add("--seeds", metavar="N", help="add seeds to a parent, until it has N")
    add("--trials", metavar="N", help="add trials to a search, until it has N")
    add("--storage", metavar="URL", help="the database of a shared search")
    add_encoder_flag(parser)
    add_worker_flags(parser)
    return parser


def _resume_search(run: RunDir, known: argparse.Namespace, settings: dict[str, Any]) -> int:
    from vibe_rl.cli.tune import tune_and_report

    if settings:
        raise UsageError(f"A search keeps its config. Leave out --{next(iter(settings))}.")
    search = stored_search(run)
    record, shared = search.pop("config"), search.pop("shared")
    config = resolve(None, [record], encoder=bool(known.encoder)).config
    if not config.env_id or record.get("eval_env"):
        raise UsageError(f"{run} was given environments in Python. Repeat its tune call.")
    if shared and known.storage is None:
        raise UsageError(f"{run} keeps its trials in a database. Name it with --storage URL.")
    search |= {"trials": known.trials or search["trials"], "storage": known.storage}
    search |= {"workers": known.workers, "ray": known.ray}
    return tune_and_report(config, str(run), known.encoder, **search)


def _refuse(known: argparse.Namespace, flags: Sequence[str], subject: str) -> None:
    for flag in flags:
        if getattr(known, flag) is not None:
            raise UsageError(f"--{flag} does not apply to {subject}.")

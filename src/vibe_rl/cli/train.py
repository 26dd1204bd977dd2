"""The `train` command."""

import argparse
import contextlib
import sys
from collections.abc import Sequence

from vibe_rl.configs.flags import add_worker_flags, named_encoder, parse_train
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.user_modules import users_code
from vibe_rl.errors import UsageError
from vibe_rl.experiments.records import check_place
from vibe_rl.launch.jax_settings import share_accelerator
from vibe_rl.plotting.painter import painter_standing_by
from vibe_rl.runner.greedy_gap import greedy_gap
from vibe_rl.text import printable, printable_lines, shown_number
from vibe_rl.training import run_training


def main(args: Sequence[str], prog: str) -> int | None:
    name, config, run_dir, encoder, flags = parse_train(args, prog=prog, more=_add_flags)
    if flags.seeds is None and flags.workers is None and flags.ray is None:
        check_place(run_dir, None)
        train_and_report(name, config, run_dir, encoder, profile=flags.profile)
        return None
    if flags.profile:
        raise UsageError("--profile traces one run. Leave out --seeds, --workers and --ray.")
    if flags.seeds is None:
        raise UsageError("--workers and --ray spread the runs of --seeds N. Add that.")
    return train_seeds_and_report(name, config, run_dir, flags.seeds, flags)


def train_and_report(
    name: str,
    config: TrainConfig,
    run_dir: str | None,
    encoder: str | None,
    *,
    profile: bool = False,
) -> None:
    draws = config.runner.plot and not config.runner.process_id
    with users_code(), painter_standing_by() if draws else contextlib.nullcontext():
        result = run_training(
            name, config, run_dir, encoder=named_encoder(encoder), profile=profile, bar=True
        )
    if config.runner.process_id:  # Process 0 speaks for them all.
        return
    score, episodes = result.evaluation, config.runner.eval_episodes
    print(f"run:    {printable(result.run_dir)}")
    print(f"steps:  {result.steps:,}")
    print(f"return: {score.mean_return:.2f} +/- {score.std_return:.2f} over {episodes} episodes")
    for key, value in result.eval_info.items():
        print(f"{printable(key)}: {shown_number(value, 4)}")
    print(f"policy: {printable(result.run_dir.policy_path)}")
    if gap := greedy_gap(result.run_dir, score, episodes):
        print(f"note:   {printable(gap)}")


def train_seeds_and_report(
    name: str, config: TrainConfig, run_dir: str | None, seeds: int, flags: argparse.Namespace
) -> int:
    """The status is 1 if a seed failed."""
    from vibe_rl.experiments import reports, statistics
    from vibe_rl.experiments.comparison import ENOUGH_SEEDS
    from vibe_rl.experiments.jobs import Objects
    from vibe_rl.experiments.seeds import run_seeds

    share_accelerator()
    with users_code():
        config, objects = Objects(encoder=named_encoder(flags.encoder)).applied(config)
        options = {"workers": flags.workers, "ray": flags.ray, "bar": True}
        results = run_seeds(name, config, seeds, run_dir, objects, options)
    table = [["seed", "steps", "return"]]
    for result in results:
        score = "failed" if result.score is None else f"{result.score:.2f}"
        table.append([str(result.seed), f"{result.steps:,}", score])
    print(f"run:    {printable(results[0].run_dir.root.parent)}")
    if scores := [result.score for result in results if result.score is not None]:
        seeds_shown = f"{len(scores)} seeds, with a 95% interval" if len(scores) > 1 else "1 seed"
        print(f"return: {statistics.mean(scores):.2f} over {seeds_shown}")
        if 1 < len(scores) < ENOUGH_SEEDS:
            print(f"With fewer than {ENOUGH_SEEDS} seeds, that is far too narrow.", file=sys.stderr)
    print(f"\n{reports.text_table(table)}", end="")
    failed = [result for result in results if result.error]
    for result in failed:
        print(f"error: Seed {result.seed} failed. {printable_lines(result.error)}", file=sys.stderr)
    return 1 if failed else 0


def _add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seeds", metavar="N", help="N runs from runner.seed up, each in seed_<n>/"
    )
    parser.add_argument("--profile", action="store_true", help="write a JAX trace to logs/profile")
    add_worker_flags(parser)

"""Trains many runs side by side: the seeds of one config, or any configs."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vibe_rl.checkpoint import layout
from vibe_rl.configs.layers import placed
from vibe_rl.configs.overrides import run_name
from vibe_rl.configs.train_config import TrainConfig, continued, holding_files
from vibe_rl.errors import RunExistsError, UsageError
from vibe_rl.experiments import records
from vibe_rl.experiments.batch import MAX_RUNS, counted, open_batch
from vibe_rl.experiments.jobs import Checked, Job, Objects, RunResult, check, quietly, with_runner
from vibe_rl.experiments.records import SEEDS_FILE
from vibe_rl.files import RunPath, exclusive
from vibe_rl.plotting.plot import plot_training
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.replacing import Place, replacing
from vibe_rl.runner.callbacks import Callback
from vibe_rl.runner.io.recovery import check_checkpoints, check_unchanged
from vibe_rl.runner.warm_start import check_source_survives
from vibe_rl.training import portable_place

log = logging.getLogger("vibe_rl")


def train_seeds(
    config: TrainConfig | str,
    seeds: int,
    *,
    run_dir: RunPath = None,
    workers: int | None = None,
    ray: str | bool | None = None,
    env: Any = None,
    eval_env: Any = None,
    encoder: Any = None,
    optimizer: Any = None,
    callbacks: Callback | Sequence[Callback] = (),
    progress_bar: bool = False,
) -> list[RunResult]:
    """Train `seeds` runs, from `runner.seed` up, each in `<run_dir>/seed_<n>`.

    A run that meets a NaN has an `error` in its result. Any other exception is raised once the
    other runs have ended. `runner.resume` continues them all, and may add seeds.

    Args:
        config: A `TrainConfig`, or a preset's name.
        workers: How many runs train at once. The default is the number of cores.
        ray: True to run on a local instance of Ray, or the address of a cluster.
        env, eval_env, encoder, optimizer, callbacks: As for `vibe_rl.train`, except that a
            Gymnasium environment must come as a factory. Each run gets a copy of the callbacks.
    """
    config, objects = Objects(env, eval_env, encoder, callbacks, optimizer).applied(config)
    options = {"workers": workers, "ray": ray, "bar": progress_bar}
    return run_seeds(run_name(config), config, seeds, run_dir, objects, options)


def train_many(
    configs: Mapping[Any, TrainConfig],
    *,
    workers: int | None = None,
    ray: str | bool | None = None,
    env: Any = None,
    eval_env: Any = None,
    encoder: Any = None,
    optimizer: Any = None,
    callbacks: Callback | Sequence[Callback] = (),
    progress_bar: bool = False,
) -> list[RunResult]:
    """Train each config in the directory that is its key. The rest is as for `train_seeds`."""
    if not isinstance(configs, Mapping) or not 1 <= len(configs) <= MAX_RUNS:
        raise UsageError(f"configs is a dict of 1 to {MAX_RUNS:,} directories and their configs.")
    given = Objects(env, eval_env, encoder, callbacks, optimizer)
    jobs = []
    for place, config in configs.items():
        if not (isinstance(place, str | os.PathLike) and os.fspath(place)):
            raise UsageError(f"A key of configs is a run's directory, not {place!r:.60}.")
        records.check_place(place, None)
        config, objects = given.applied(config)
        check_source_survives(config.runner, place)
        config = holding_files(config, continued(config, place))
        jobs.append(Job(config, RunDir.at(place), objects))
    if len({job.run.root.resolve() for job in jobs}) < len(jobs):
        raise UsageError("Two of the configs have the same directory.")
    checks = []
    for job in jobs:
        with placed(str(job.run)), quietly(job.run):
            checks.append(check(job.config, job.objects, job.checkpoints))
        _check_earlier(job, checks[-1])
    together = dataclasses.replace(
        checks[0],
        in_threads=all(checked.in_threads for checked in checks),
        devices=max(checked.devices for checked in checks),
        one_instance=any(checked.one_instance for checked in checks),
    )
    with (
        open_batch(together, jobs[0], workers=workers, ray=ray, bar=progress_bar) as batch,
        replacing([job.place for job in jobs if job.config.runner.overwrite]),
    ):
        batch.how_to_resume = "the same call, with runner.resume set"
        return _results(batch.run_all(jobs, sum(checked.steps for checked in checks)))


def run_seeds(
    name: str,
    config: TrainConfig,
    seeds: int,
    run_dir: RunPath,
    objects: Objects,
    options: Mapping[str, Any],
) -> list[RunResult]:
    """`options` are those of `open_batch`."""
    runner, count = config.runner, counted(seeds, "seeds")
    if runner.resume and run_dir is None:
        raise UsageError("runner.resume needs the seeds' directory: --run-dir, or run_dir.")
    records.check_place(run_dir, SEEDS_FILE)
    check_source_survives(runner, run_dir)
    config = holding_files(config, continued(config, run_dir))
    if runner.checkpoint_dir:  # It must mean the same place from any directory.
        config = with_runner(config, checkpoint_dir=str(Path(runner.checkpoint_dir).resolve()))

    def job_of(parent: RunDir, seed: int) -> Job:
        place = config.runner.checkpoint_dir
        place = place and str(Path(place, f"seed_{seed}"))
        own = with_runner(config, seed=seed, checkpoint_dir=place)
        return Job(own, RunDir.at(parent / f"seed_{seed}"), objects)

    # A directory that has yet to be named holds nothing, but runner.checkpoint_dir may.
    parent = RunDir.at(run_dir or os.devnull)
    sample = job_of(parent, runner.seed)
    checked = check(config, objects, sample.checkpoints)
    # On other devices, seeds that start now must get as many environments as those that resume.
    config = with_runner(config, num_envs=checked.record["runner"]["num_envs"])
    earlier = _earlier_seeds(parent, config, checked)
    count = max(count, len(earlier)) if runner.resume else count
    numbers = range(runner.seed, runner.seed + count)
    for seed in numbers:
        _check_earlier(job_of(parent, seed), checked)

    old = [job_of(parent, seed).place for seed in {*earlier, *numbers}]
    own = Place(parent, None, (SEEDS_FILE,)) if earlier else None
    with (
        records.new_parent(name, run_dir) as parent,
        open_batch(checked, sample, **options) as batch,
        exclusive(parent),
        replacing(old, own) if runner.overwrite else contextlib.nullcontext(),
    ):
        records.write_record(parent / SEEDS_FILE, {"seeds": list(numbers)})
        if place := config.runner.checkpoint_dir:
            checked.record["runner"]["checkpoint_dir"] = portable_place(Path(place), parent)
        parent.save_config(checked.record)
        batch.how_to_resume = records.how_to_resume(parent, checked.record)
        log.info("Training %d seed(s) for %s steps in %s", count, f"{checked.steps:,}", parent)
        jobs = [job_of(parent, seed) for seed in numbers]
        results = _results(batch.run_all(jobs, count * checked.steps))
        # The old runs may have had more seeds than these.
        found = (re.fullmatch(r"seed_(-?[0-9]+)", path.name) for path in parent.root.iterdir())
        seed_places = [job_of(parent, int(match[1])).place for match in found if match]
        _discard_replaced([Place(parent, None), *seed_places], results)
    if runner.plot and (sound := [result.run_dir for result in results if not result.error]):
        plot_training(sound, parent.artifacts / "reward_curve.png")
    return results


def _results(outcomes: list[RunResult | BaseException]) -> list[RunResult]:
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


def _earlier_seeds(parent: RunDir, config: TrainConfig, checked: Checked) -> list[int]:
    if not (parent / SEEDS_FILE).exists():
        return []
    if not (config.runner.resume or config.runner.overwrite):
        raise RunExistsError(
            f"{parent} already holds runs. Continue them with vibe-rl resume, replace them with "
            "runner.overwrite, or choose another directory."
        )
    if config.runner.resume and parent.config_path.exists():
        record = parent.load_config()
        check_unchanged(record, checked.record, parent)
        if record.get("eval_env") and not checked.record["eval_env"]:
            raise UsageError(f"{parent} was evaluated on an eval_env. Resume it from Python.")
    return records.stored_seeds(parent)


def _check_earlier(job: Job, checked: Checked) -> None:
    """A job continues whatever it finds, so this makes sure that the user means that."""
    runner, steps = job.config.runner, layout.list_steps(job.checkpoints)
    if not (runner.resume or runner.overwrite) and (steps or job.run.has_run()):
        raise RunExistsError(
            f"{job.run if job.run.has_run() else job.checkpoints} already holds a run. Continue "
            "it with runner.resume, replace it with runner.overwrite, or choose another directory."
        )
    if runner.resume:
        own = checked.record | {"runner": checked.record["runner"] | {"seed": runner.seed}}
        check_checkpoints(job.run, job.checkpoints, own)


def _discard_replaced(places: Sequence[Place], results: Sequence[RunResult]) -> None:
    if not any(result.error for result in results):
        for place in places:
            place.discard_replaced()
    elif kept := [folder for place in places for folder in place.replaced()]:
        log.warning("As a seed failed, the old runs are kept in %s and the like.", kept[-1])

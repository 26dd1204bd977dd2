"""Trains the runs of a config one after another, each in an ordinary run directory."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.formats.fusion_markers import PLAN_FILE, SCHEDULES_FILE
from vibe_rl.configs.overrides import override, resumed
from vibe_rl.configs.schedules import Schedules, stored_schedules
from vibe_rl.configs.train_config import TrainConfig, holding_files
from vibe_rl.env import make
from vibe_rl.errors import Interrupted, RunExistsError, UsageError
from vibe_rl.extras import require
from vibe_rl.files import RunPath, exclusive
from vibe_rl.fusion import records
from vibe_rl.fusion.caveats import caveats_of
from vibe_rl.fusion.settings.experiment import Experiment
from vibe_rl.fusion.settings.keys import MAX_RUNS
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.replacing import Place, replacing
from vibe_rl.runner.plan import planned
from vibe_rl.training import run_training

log = logging.getLogger("vibe_rl")


class Run(NamedTuple):
    name: str  # Of its directory, where there are several.
    config: TrainConfig
    schedules: Schedules
    search: tuple[int, int] | None = None  # A search's trials, and the seeds of each.


# Gives the further arguments of `run_training` for one run, and stays open while that trains.
Hooks = Callable[[Run], contextlib.AbstractContextManager[dict[str, Any]]]


def runs_of(experiments: Mapping[str, Experiment]) -> list[Run]:
    if (count := sum(len(one.loads) * one.trials for one in experiments.values())) > MAX_RUNS:
        raise UsageError(
            f"The loads and n_trials make {count:,} runs, and the limit is {MAX_RUNS:,}."
        )
    runs = []
    for section, one in experiments.items():
        for load in one.loads:
            name = f"{section}_" * (len(experiments) > 1) + f"erlang_{load:.12g}"
            if one.search_trials:
                search = one.search_trials, one.trials
                runs.append(Run(f"{name}_search", one.at(load, 0), {}, search))
                continue
            for trial in range(one.trials):
                runs.append(Run(f"{name}_trial_{trial + 1}", one.at(load, trial), one.schedules))
    return runs


def train_all(
    experiments: Mapping[str, Experiment],
    run_dir: RunPath,
    *,
    name: str | None = None,
    hooks: Hooks | None = None,
    **options: Any,
) -> Iterator[tuple[Run, Any]]:
    """Each run and its result, as it ends. A single run is written in `run_dir` itself.

    `options` go to `run_training`. What one of the runs would refuse is refused before the first.
    """
    experiments = {
        section: dataclasses.replace(one, config=holding_files(one.config))
        for section, one in _as_begun(experiments, run_dir).items()
    }
    runs = runs_of(experiments)
    runner = runs[0].config.runner
    if run_dir is not None and not os.fspath(run_dir):
        raise UsageError("The run directory's name is empty.")
    if runner.resume and run_dir is None:
        raise UsageError("runner.resume needs the directory: --run-dir, or run_dir in Python.")
    for one in experiments.values():
        check_config(one.config, options.get("encoder"))
        if one.search_trials:
            require("tune", "optimize_hyperparameters")
    for line in dict.fromkeys(line for one in experiments.values() for line in caveats(one)):
        log.info("%s", line)
    name = name or f"fusion_{algorithm_of(runs[0].config.algo).name}"
    if len(runs) == 1:
        if run_dir is not None and Path(run_dir, PLAN_FILE).exists():
            raise RunExistsError(f"{run_dir} holds several runs. Choose another directory.")
        place = RunDir(name) if run_dir is None else RunDir.at(run_dir)
        yield runs[0], train_one(runs[0], place, hooks, **options)
        return
    parent = _new_parent(name) if run_dir is None else RunDir.at(run_dir)
    if parent.has_run():
        raise RunExistsError(f"{parent} already holds a single run. Choose another directory.")
    runs = _placed(parent, runs)
    old = [_files_of(parent, run) for run in runs if not run.search]
    plan = Place(parent, None, (PLAN_FILE,))
    with exclusive(parent), replacing(old, plan) if runner.overwrite else contextlib.nullcontext():
        records.write_plan(parent, experiments)
        yield from _in_turn(parent, runs, hooks, options)


def resume_all(
    place: RunDir, settings: Mapping[str, Any], **options: Any
) -> Iterator[tuple[Run, Any]]:
    """Continue one run, or all those of a parent. One that has started keeps its own config."""
    settings = {**settings, "runner.resume": True}
    if place.config_path.is_file():
        run = _stored_run(place, settings, options)
        yield run, train_one(run, place, None, **options)
        return
    runs = []
    for run in runs_of(records.stored_plan(place)):
        own = RunDir.at(place / run.name)
        if own.config_path.is_file():
            runs.append(_stored_run(own, settings, options))
        else:
            runs.append(run._replace(config=override(run.config, settings, scale=False)))
    runs = _placed(place, runs)
    with exclusive(place):
        yield from _in_turn(place, runs, None, options)


def train_one(run: Run, place: RunDir, hooks: Hooks | None, **options: Any) -> Any:
    """A `TrainResult`, or a search's result."""
    if run.search:
        from vibe_rl.experiments import tune

        trials, seeds = run.search
        more = {"encoder": options.get("encoder"), "progress_bar": options["bar"]}
        return tune(run.config, trials, seeds=seeds, test_seeds=seeds, run_dir=place.root, **more)
    _check_earlier(run, place)
    with hooks(run) if hooks else contextlib.nullcontext({}) as more:
        return run_training(run.name, run.config, place, schedules=run.schedules, **options, **more)


def _placed(parent: RunDir, runs: Sequence[Run]) -> list[Run]:
    """Each with its own place for checkpoints. Any refusal comes before anything is written."""
    placed = []
    for run in runs:
        shared = run.config.runner.checkpoint_dir
        if shared and Path(shared).name != run.name:
            own = {"runner.checkpoint_dir": str(Path(shared, run.name))}
            run = run._replace(config=override(run.config, own, scale=False))
        _check_earlier(run, RunDir.at(parent / run.name))
        placed.append(run)
    return placed


def _as_begun(experiments: Mapping[str, Experiment], run_dir: RunPath) -> Mapping[str, Experiment]:
    """On a resume, all runs of a section go on with the maths that its first began with."""
    if not run_dir:
        return experiments
    runs, found = runs_of(experiments), {}
    for name, one in experiments.items():
        first = next(run for run in runs if run.config.algo == one.config.algo)
        place = Path(run_dir, first.name if len(runs) > 1 else "")
        config = override(one.config, scale=False, run_dir=place)
        if config.runner.resume and RunDir.at(place).config_path.is_file():
            begun = RunDir.at(place).load_config().get("env_kwargs", {})
            later = {"rate_quotas", "traffic_nodes"} - begun.keys()  # Its version had neither.
            for key in sorted(later & config.env_kwargs.keys()):
                log.info("%s began without the option %s, and goes on without it.", place, key)
            options = {key: x for key, x in config.env_kwargs.items() if key not in later}
            config = dataclasses.replace(config, env_kwargs=options)
        found[name] = dataclasses.replace(one, config=config)
    return found


def _in_turn(
    parent: RunDir, runs: Sequence[Run], hooks: Hooks | None, options: Mapping[str, Any]
) -> Iterator[tuple[Run, Any]]:
    for number, run in enumerate(runs, 1):
        log.info("Run %d of %d: %s", number, len(runs), run.name)
        try:
            yield run, train_one(run, RunDir.at(parent / run.name), hooks, **options)
        except Interrupted as stop:
            more = f"\nTo go on with all {len(runs)} runs, resume {parent} itself."
            raise Interrupted(f"{stop}{more}", stop.signal_number) from None
    Place(parent, None).discard_replaced()


def _files_of(parent: RunDir, run: Run) -> Place:
    own = RunDir.at(parent / run.name)
    return Place(own, Path(run.config.runner.checkpoint_dir or own.checkpoints), (SCHEDULES_FILE,))


def _stored_run(place: RunDir, settings: Mapping[str, Any], options: Mapping[str, Any]) -> Run:
    record = place.load_config()
    if record.get("eval_env"):
        raise UsageError(f"{place} was stepped from Python. Repeat that call with runner.resume.")
    _, config = resumed(place, record, settings, encoder=options.get("encoder") is not None)
    return Run(place.root.name, config, stored_schedules(place))


def check_config(config: TrainConfig, encoder: Any) -> None:
    """Raise what the run would raise before it starts. It compiles nothing and writes nothing."""
    runner = dataclasses.replace(config.runner, resume=True, overwrite=False)
    log.addFilter(silent := lambda _: False)  # The run itself says it all again.
    try:
        env = make(config.env_id, **config.env_kwargs)
        with planned(env, config.algo, runner, saving=True, encoder=encoder):
            pass
    finally:
        log.removeFilter(silent)


def caveats(experiment: Experiment) -> Iterator[str]:
    return caveats_of(experiment.config.env_id, experiment.config.env_kwargs, experiment.loads)


def _check_earlier(run: Run, place: RunDir) -> None:
    runner = run.config.runner
    if run.search or runner.overwrite or not place.has_run():
        return
    if not runner.resume:
        raise RunExistsError(
            f"{place} already holds a run. Continue it with runner.resume, replace it with "
            "runner.overwrite, or choose another directory."
        )
    records.check_same(place, run.config, run.schedules)


def _new_parent(name: str) -> RunDir:
    parent = RunDir(name)
    for folder in (parent.checkpoints, parent.logs, parent.videos, parent.artifacts):
        folder.rmdir()
    return parent

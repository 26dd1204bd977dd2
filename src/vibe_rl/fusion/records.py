"""What lets `vibe-rl resume` go on without the INI file."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.formats.fusion_markers import PLAN_FILE
from vibe_rl.configs.overrides import resolve
from vibe_rl.configs.schedules import Schedules, from_json, stored_schedules, to_json
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.file_options import held_texts
from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.fusion.settings.config import RUN_SECTION
from vibe_rl.fusion.settings.experiment import Experiment
from vibe_rl.fusion.settings.keys import MAX_RUNS
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import FORMAT_VERSION, read_config
from vibe_rl.runner.io.recovery import check_checkpoints, check_unchanged
from vibe_rl.version import __version__

_DAMAGE = (KeyError, TypeError, AttributeError, ValueError)


def check_same(run: RunDir, config: TrainConfig, schedules: Schedules) -> None:
    """Refuse to continue `run` under other settings or schedules."""
    if not run.config_path.is_file():
        return
    earlier = run.load_config()
    record = _record(config) | {"encoder": earlier.get("encoder")}
    check_unchanged(earlier, record, run)
    check_checkpoints(run, Path(config.runner.checkpoint_dir or run.checkpoints), record)
    if stored_schedules(run) != schedules:
        raise UsageError(
            f"Cannot resume {run} with other schedules: max_iters, decay_rate, alpha_* or "
            "epsilon_* has changed. Change it back, or extend the run with vibe-rl resume."
        )


def write_plan(parent: RunDir, experiments: Mapping[str, Experiment]) -> None:
    sections = {
        name: vars(one) | {"config": _record(one.config), "schedules": to_json(one.schedules)}
        for name, one in experiments.items()
    }
    _write(parent, PLAN_FILE, {"sections": sections})


def stored_plan(parent: RunDir) -> dict[str, Experiment]:
    path = parent / PLAN_FILE
    record = read_config(path)
    try:
        return {name: _experiment(name, one) for name, one in record["sections"].items()}
    except _DAMAGE as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _experiment(name: str, stored: dict[str, Any]) -> Experiment:
    loads, trials = [float(load) for load in stored["loads"]], int(stored["trials"])
    if not (RUN_SECTION.fullmatch(name) and 1 <= len(loads) * trials <= MAX_RUNS):
        raise ValueError(f"{name!r:.40} is no section of 1 to {MAX_RUNS:,} runs.")
    config = resolve(None, [stored["config"]]).config
    # `resolve` leaves this out, so that a repeat of a run does not share its checkpoints.
    place = stored["config"]["runner"]["checkpoint_dir"]
    runner = dataclasses.replace(config.runner, checkpoint_dir=place)
    config = dataclasses.replace(config, runner=runner)
    schedules = from_json(stored["schedules"])
    return Experiment(config, schedules, loads, trials, int(stored["search_trials"]))


def _record(config: TrainConfig) -> dict[str, Any]:
    runner = dataclasses.replace(config.runner, resume=False, overwrite=False)
    header: dict[str, Any] = {
        "library_version": __version__,
        "algorithm": algorithm_of(config.algo).name,
    }
    header["env_files"] = held_texts(config.env_kwargs.values())
    fields = dataclasses.asdict(dataclasses.replace(config, runner=runner))
    # As in a run's own record, wrappers and evaluation's environment show only where they are set.
    unset = dataclasses.asdict(TrainConfig())
    later = ("env_wrappers", "eval_env_")
    return header | {k: x for k, x in fields.items() if not (k.startswith(later) and x == unset[k])}


def _write(folder: RunDir, name: str, record: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **record})
    write_atomically(folder / name, f"{text}\n".encode())

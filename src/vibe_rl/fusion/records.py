"""The two files that let `vibe-rl resume` go on without the INI file."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.formats.fusion_markers import PLAN_FILE, SCHEDULES_FILE
from vibe_rl.configs.overrides import resolve
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.fusion.settings.config import RUN_SECTION
from vibe_rl.fusion.settings.experiment import Experiment
from vibe_rl.fusion.settings.keys import MAX_RUNS
from vibe_rl.fusion.settings.schedules import Schedule, Schedules
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import FORMAT_VERSION, read_config
from vibe_rl.runner.io.recovery import check_unchanged
from vibe_rl.version import __version__

_DAMAGE = (KeyError, TypeError, AttributeError, ValueError)


def write_schedules(run: RunDir, config: TrainConfig, schedules: Schedules) -> None:
    if not schedules:
        (run / SCHEDULES_FILE).unlink(missing_ok=True)
        return
    record = {"run": _fingerprint(_record(config)), "schedules": _plain(schedules)}
    _write(run, SCHEDULES_FILE, record)


def stored_schedules(run: RunDir) -> Schedules:
    """None are left over from a run that another has since replaced."""
    path = run / SCHEDULES_FILE
    if not (path.is_file() and run.config_path.is_file()):
        return {}
    record, config = read_config(path), run.load_config()
    try:
        return _schedules(record["schedules"]) if record["run"] == _fingerprint(config) else {}
    except _DAMAGE as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def check_same(run: RunDir, config: TrainConfig, schedules: Schedules) -> None:
    """Refuse to continue `run` under other settings or schedules."""
    if not run.config_path.is_file():
        return
    earlier = run.load_config()
    check_unchanged(earlier, _record(config) | {"encoder": earlier.get("encoder")}, run)
    if stored_schedules(run) != schedules:
        raise UsageError(
            f"Cannot resume {run} with other schedules: max_iters, decay_rate, alpha_* or "
            "epsilon_* has changed. Change it back, or extend the run with vibe-rl resume."
        )


def write_plan(parent: RunDir, experiments: Mapping[str, Experiment]) -> None:
    sections = {
        name: vars(one) | {"config": _record(one.config), "schedules": _plain(one.schedules)}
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
    schedules = _schedules(stored["schedules"])
    return Experiment(config, schedules, loads, trials, int(stored["search_trials"]))


def _record(config: TrainConfig) -> dict[str, Any]:
    runner = dataclasses.replace(config.runner, resume=False, overwrite=False)
    header = {"library_version": __version__, "algorithm": algorithm_of(config.algo).name}
    return header | dataclasses.asdict(dataclasses.replace(config, runner=runner))


def _fingerprint(record: Mapping[str, Any]) -> str:
    parts = [record.get(name) for name in ("algorithm", "env_kwargs")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _plain(schedules: Schedules) -> dict[str, Any]:
    return {name: dataclasses.asdict(one) for name, one in schedules.items()}


def _schedules(stored: dict[str, Any]) -> Schedules:
    return {name: Schedule(**fields) for name, fields in stored.items()}


def _write(folder: RunDir, name: str, record: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **record})
    write_atomically(folder / name, f"{text}\n".encode())

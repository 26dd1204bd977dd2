"""Settings that move once an episode, as FUSION's do, and the file in which a run keeps them.

They are a function of the step, so a run resumes.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from vibe_rl.configs.formats.fusion_markers import SCHEDULES_FILE
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.files import exclusive, write_atomically
from vibe_rl.options import Options, option
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import FORMAT_VERSION, read_config
from vibe_rl.runner.callbacks import LogPoint

log = logging.getLogger("vibe_rl")

_LOGGED_AS = {"epsilon_start": "epsilon"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    section: ClassVar[str] = "schedule"

    update: Literal["linear_decay", "exp_decay"] = option("linear_decay", "The shape")
    start: float = option(0.0, "The value in the first episode", at_least=0)
    end: float = option(0.0, "Where linear_decay ends, or exp_decay's floor", at_least=0)
    decay_rate: float = option(1.0, "exp_decay's factor for an episode", at_least=0, at_most=1)
    episodes: int = option(1, "Those that linear_decay takes", at_least=1)
    episode_steps: int = option(1, "Steps, of all environments, that count as one", at_least=1)

    @property
    def moves(self) -> bool:
        return self.start != self.at(self.episode_steps * self.episodes)

    def at(self, step: int) -> float:
        episode = step // self.episode_steps
        if self.update == "exp_decay":
            return max(self.start * self.decay_rate**episode, min(self.start, self.end))
        done = min(episode / self.episodes, 1.0)
        return self.end if done == 1 else self.start + (self.end - self.start) * done


Schedules = Mapping[str, Schedule]  # By the name of the algorithm's setting.


@dataclasses.dataclass(frozen=True)
class Scheduler:
    """A callback of the driver. It logs the values that were in force, and sets the next."""

    schedules: Schedules

    def __call__(self, point: LogPoint) -> None:
        config: Any = point.config
        for name in self.schedules:
            if _LOGGED_AS.get(name, name) not in point.metrics:
                point.log(**{name: getattr(config, name)})
        point.set(**{name: one.at(point.step) for name, one in self.schedules.items()})


def to_json(schedules: Schedules) -> dict[str, Any]:
    return {name: dataclasses.asdict(one) for name, one in schedules.items()}


def from_json(stored: dict[str, Any]) -> Schedules:
    return {name: Schedule(**fields) for name, fields in stored.items()}


def stored_schedules(run: RunDir) -> Schedules:
    """None are left over from a run that another has since replaced."""
    path = run / SCHEDULES_FILE
    if not (os.path.isfile(path) and run.config_path.is_file()):  # noqa: PTH113 (never raises)
        return {}
    record, config = read_config(path), run.load_config()
    try:
        return from_json(record["schedules"]) if record["run"] == _fingerprint(config) else {}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def run_of(path: str | os.PathLike[str]) -> RunDir:
    """The run that a config's path names, if it is a run's directory or its config.json."""
    return RunDir.at(Path(path).parent if Path(path).name == "config.json" else path)


def inherited(source: RunDir, config: TrainConfig) -> Schedules:
    """For a repeat of `source`. A setting that the user has changed no longer follows its own."""
    schedules = stored_schedules(source)
    kept = {name: x for name, x in schedules.items() if getattr(config.algo, name, None) == x.start}
    for name in schedules.keys() - kept.keys():
        log.warning("algo.%s has changed, so it does not follow the run's schedule.", name)
    return kept


@contextlib.contextmanager
def kept_in(run: RunDir, record: Mapping[str, Any], schedules: Schedules) -> Iterator[None]:
    """Store the schedules of the new run that `record` describes, before it can be killed.

    If it fails before it has written its config.json, the directory gets back what it had.
    """
    path = run / SCHEDULES_FILE
    if not (schedules or os.path.isfile(path)):  # noqa: PTH113 (never raises)
        yield
        return
    stored = {"run": _fingerprint(record), "schedules": to_json(schedules)}
    text = json.dumps({"format_version": FORMAT_VERSION, **stored})
    with exclusive(run.create()):
        earlier, written = path.read_bytes() if path.is_file() else None, _written(run)
        _replace(path, f"{text}\n".encode() if schedules else None)
    try:
        yield
    except BaseException:
        if _written(run) == written:
            _replace(path, earlier)
        raise


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
    else:
        write_atomically(path, data)


def _written(run: RunDir) -> int | None:
    return run.config_path.stat().st_mtime_ns if run.config_path.exists() else None


def _fingerprint(record: Mapping[str, Any]) -> str:
    parts = [record.get(name) for name in ("algorithm", "env_kwargs")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

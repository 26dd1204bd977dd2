"""The description of a whole run."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from vibe_rl.algorithms import PPOConfig
from vibe_rl.algorithms.base import AlgorithmConfig
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.env.file_options import tracked, with_texts
from vibe_rl.errors import UsageError
from vibe_rl.files import RunPath
from vibe_rl.options import convert
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.config import RunnerConfig

_STRICT_JSON = json.JSONEncoder(allow_nan=False)


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """An environment, an algorithm and the loop's settings."""

    env_id: str = ""
    """An id that `vibe_rl.env.make` takes. It is empty where the environment is an object."""
    algo: AlgorithmConfig = dataclasses.field(default_factory=PPOConfig)
    """The settings of the algorithm. Their class chooses it."""
    runner: RunnerConfig = dataclasses.field(default_factory=RunnerConfig)
    """The budget, the seed, the intervals, the devices and the outputs."""
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The options of the environment, as values that JSON can hold."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "env_id", convert(self.env_id, str, "env_id"))
        algorithm_of(self.algo)
        if not isinstance(self.runner, RunnerConfig):
            raise UsageError(f"runner must be a RunnerConfig, but is {self.runner!r:.60}.")
        if not isinstance(self.env_kwargs, Mapping):
            raise UsageError(f"env_kwargs must be a dict, but is {self.env_kwargs!r:.60}.")
        for name, value in self.env_kwargs.items():
            check_option(name, value)
        object.__setattr__(self, "env_kwargs", {str(k): v for k, v in self.env_kwargs.items()})


def check_option(name: str, value: Any) -> None:
    """Refuse an environment's option that config.json cannot store."""
    try:
        _STRICT_JSON.encode(value)
    except (TypeError, ValueError, RecursionError):
        raise UsageError(
            f"env_kwargs.{name} is {value!r:.60}, which config.json cannot store. Use "
            "finite numbers, text, lists and dicts, or pass a factory as env."
        ) from None


def holding_files(config: TrainConfig, earlier: Mapping[str, Any] | None = None) -> TrainConfig:
    """The config for one command, in which a file that the environment reads is read only once.

    `earlier` is the config.json of a run that is being continued, whose own copies come first.
    """
    options = with_texts(config.env_kwargs, (earlier or {}).get("env_files", {}))
    return dataclasses.replace(config, env_kwargs=tracked(options))


def continued(config: TrainConfig, run_dir: RunPath) -> dict[str, Any] | None:
    """The config.json of the run, or of the seeds, that `config` would resume in `run_dir`."""
    if run_dir is None or not config.runner.resume:
        return None
    run = RunDir.at(run_dir)
    return run.load_config() if os.path.isfile(run.config_path) else None  # noqa: PTH113 (never raises)

"""The description of a whole run."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from vibe_rl.algorithms import PPOConfig
from vibe_rl.algorithms.base import AlgorithmConfig
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.errors import UsageError
from vibe_rl.options import convert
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

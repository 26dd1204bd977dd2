"""The description of a whole run."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from vibe_rl.algorithms import PPOConfig
from vibe_rl.algorithms.base import AlgorithmConfig
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.layers import ENV_SETTINGS, OPTION_SECTIONS
from vibe_rl.env.file_options import tracked, with_texts
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.wrapper_text import wrapper_texts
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
    env_wrappers: tuple[str, ...] = ()
    """Its wrappers by dotted path, from the innermost outwards, each with any arguments."""
    eval_env_id: str = ""
    """The environment to evaluate on. If it is empty, that is `env_id`."""
    eval_env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Evaluation's options. For the same id, they are laid over `env_kwargs`."""
    eval_env_wrappers: tuple[str, ...] | None = None
    """Evaluation's wrappers. With None, they are `env_wrappers`."""

    def __post_init__(self) -> None:
        for name in ENV_SETTINGS:
            object.__setattr__(self, name, env_setting(name, getattr(self, name)))
        algorithm_of(self.algo)
        if not isinstance(self.runner, RunnerConfig):
            raise UsageError(f"runner must be a RunnerConfig, but is {self.runner!r:.60}.")
        for section in OPTION_SECTIONS:
            if not isinstance(options := getattr(self, section), Mapping):
                raise UsageError(f"{section} must be a dict, but is {options!r:.60}.")
            for name, value in options.items():
                check_option(f"{section}.{name}", value)
            object.__setattr__(self, section, {str(k): v for k, v in options.items()})


def env_setting(name: str, value: Any) -> Any:
    """The checked value for one of `ENV_SETTINGS`."""
    if name.endswith("_id"):
        return convert(value, str, name)
    return None if value is None and name.startswith("eval_") else wrapper_texts(value, name)


def training_env(config: TrainConfig) -> Recipe:
    return Recipe(config.env_id, config.env_kwargs, config.env_wrappers)


def evaluation_env(config: TrainConfig) -> Recipe | None:
    """None where evaluation has no environment of its own."""
    own = config.eval_env_id, config.eval_env_kwargs, config.eval_env_wrappers
    return None if own == ("", {}, None) else training_env(config).changed(*own)


def environments(config: TrainConfig, env: Any, eval_env: Any) -> dict[str, Any]:
    """The arguments of `planned` that describe the environments. Objects win over ids."""
    recipe = evaluation_env(config)
    if recipe and not recipe.id:
        raise UsageError("Evaluation's options and wrappers need eval_env_id, as env is an object.")
    env = training_env(config).make() if env is None else env
    if eval_env is None or isinstance(eval_env, str):
        named = Recipe(eval_env, {}, config.env_wrappers) if eval_env else recipe
        eval_env = named and named.make()
    names = {"recipe": training_env(config), "eval_recipe": recipe}
    stated = stated_env_settings(config)
    stated |= {"eval_env_kwargs": config.eval_env_kwargs} if config.eval_env_kwargs else {}
    return {"env": env, "eval_env": eval_env, **names, "env_settings": stated}


def stated_env_settings(config: TrainConfig) -> dict[str, Any]:
    """Those after `env_id` that are set. Older records lack them, and must still compare equal."""
    values = {name: getattr(config, name) for name in ENV_SETTINGS[1:]}
    return {name: value for name, value in values.items() if value != getattr(TrainConfig, name)}


def check_objects(config: TrainConfig, env: Any, eval_env: Any) -> None:
    """Refuse the settings that an environment from Python would leave without effect."""
    for name in ("env_kwargs", "env_wrappers"):
        if env is not None and not isinstance(env, str) and getattr(config, name):
            raise UsageError(f"{name} need an environment's id, but env is an object.")
    if eval_env is not None and evaluation_env(config):
        raise UsageError("The config has an environment for evaluation. Leave out eval_env.")


def check_option(key: str, value: Any) -> None:
    """Refuse an environment's option that config.json cannot store."""
    try:
        _STRICT_JSON.encode(value)
    except (TypeError, ValueError, RecursionError):
        raise UsageError(
            f"{key} is {value!r:.60}, which config.json cannot store. Use "
            "finite numbers, text, lists and dicts, or pass a factory as env."
        ) from None


def holding_files(config: TrainConfig, earlier: Mapping[str, Any] | None = None) -> TrainConfig:
    """The config for one command, in which a file that the environment reads is read only once.

    `earlier` is the config.json of a run that is being continued, whose own copies come first.
    """
    texts = (earlier or {}).get("env_files", {})
    held: Any = {x: tracked(with_texts(getattr(config, x), texts)) for x in OPTION_SECTIONS}
    return dataclasses.replace(config, **held)


def continued(config: TrainConfig, run_dir: RunPath) -> dict[str, Any] | None:
    """The config.json of the run, or of the seeds, that `config` would resume in `run_dir`."""
    if run_dir is None or not config.runner.resume:
        return None
    run = RunDir.at(run_dir)
    return run.load_config() if os.path.isfile(run.config_path) else None  # noqa: PTH113 (never raises)

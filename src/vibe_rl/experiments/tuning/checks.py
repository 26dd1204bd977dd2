"""Checks, before any training, that the environment has what a search asks of it."""

import contextlib
from typing import Any

import numpy as np

from vibe_rl.configs.train_config import TrainConfig, environments, training_env
from vibe_rl.env.file_options import FileOption, tracked, with_texts
from vibe_rl.errors import UsageError
from vibe_rl.experiments.jobs import Objects
from vibe_rl.experiments.tuning.space import Choice, Space
from vibe_rl.options import closest
from vibe_rl.runner.collect.host_env import HostEnv, open_env
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.evaluator import info_means

_SCORES = ("eval_return", "eval_return_std", "eval_length")


def check_options(space: Space, config: TrainConfig, objects: Objects) -> None:
    """A misspelt option would fail every trial. A bad value fails only its own."""
    for key, one in space.items():
        section, _, name = key.partition(".")
        if section != "env_kwargs" or name in config.env_kwargs:
            continue
        if objects.env is not None:
            raise UsageError(f"The space has {key}, which needs an id, but env is an object.")
        errors: list[Exception] = []
        for value in one.examples():
            try:
                _opened(training_env(config).changed(None, {name: value}, None).make(), config)
                break
            except Exception as error:
                errors.append(error)
        else:
            if not isinstance(errors[0], UsageError):
                raise errors[0]
            raise UsageError(f"The space has {key}, which cannot be set. {errors[0]}")


def with_files(space: Space, config: TrainConfig, earlier: Any) -> tuple[Space, list[Any]]:
    """The space with the text of each file among its choices, and the choices that name one.

    `earlier` is the `env_files` of a search that is being continued.
    """
    held, files = dict(space), []
    for key, one in space.items():
        section, _, name = key.partition(".")
        if section != "env_kwargs" or not isinstance(one, Choice):
            continue
        options = [tracked(with_texts({name: value}, earlier)) for value in one.choices]
        for option in (option for option in options if isinstance(option[name], FileOption)):
            files.append(option[name])
            with contextlib.suppress(Exception):  # A bad value fails only its own trials.
                _opened(training_env(config).changed(None, option, None).make(), config)
        held[key] = Choice(tuple(option[name] for option in options))
    return held, files


def check_metric(metric: Any, config: TrainConfig, objects: Objects) -> None:
    if not (isinstance(metric, str) and metric.startswith("eval_")):
        raise UsageError(f"metric is an evaluation's value, like eval_return, not {metric!r:.60}.")
    if metric in _SCORES:
        return
    more = _from_info(config, objects)
    names = [*_SCORES, *(more or ())]
    if metric in names:
        return
    if match := closest(metric, names, cutoff=0.85):
        raise UsageError(f"An evaluation gives no {metric}. Did you mean {match}?")
    if more is not None:
        raise UsageError(f"An evaluation gives no {metric:.60}. Use one of {', '.join(names)}.")


def _from_info(config: TrainConfig, objects: Objects) -> list[str] | None:
    """None for a Gymnasium environment, whose `info` shows only as an episode ends."""
    both = environments(config, objects.env, objects.eval_env)
    env = both["env"] if both["eval_env"] is None else both["eval_env"]
    if isinstance(source := _opened(env, config), HostEnv):
        return None
    return [f"eval_{name}" for name in info_means(dict.fromkeys(source.info_dtypes, np.zeros(1)))]


def _opened(env: Any, config: TrainConfig) -> JaxEnv | HostEnv:
    """Only to be looked at: one of Gymnasium's is closed again."""
    env, params = env if isinstance(env, tuple) else (env, None)
    source = open_env(env, params, config.algo.obs_keys)
    if isinstance(source, HostEnv):
        source.close()
    return source

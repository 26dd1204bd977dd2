"""Finds out what the preset `auto` chooses by: the environment's spaces, and a few settings."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from vibe_rl.algorithms.base import AlgorithmConfig
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.layers import Table, placed
from vibe_rl.configs.presets.auto import Situation, choose
from vibe_rl.configs.train_config import TrainConfig, env_setting
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.user_modules import users_code
from vibe_rl.errors import UsageError
from vibe_rl.options import checked, convert, field_types
from vibe_rl.runner.collect.host_env import HostEnv, open_env
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.goals import goals_of
from vibe_rl.runner.warm_start import to_follow
from vibe_rl.spaces.nested_actions import flat_space

log = logging.getLogger("vibe_rl")

_READ = {
    "algo.obs_keys": AlgorithmConfig,
    **{f"runner.{name}": RunnerConfig for name in ("total_timesteps", "frame_stack")},
    **{f"runner.{name}": RunnerConfig for name in ("dataset", "init_from")},
}


def chosen_config(
    layers: Sequence[Table],
    *,
    env: Any = None,
    init_from: Any = None,
    network: bool = False,
    only_shows: bool = False,
) -> TrainConfig:
    """What `auto` starts from, for the settings in `layers` and the objects that a caller has.

    `network` says that it has an encoder or an optimiser, which a table could not use. One that
    `only_shows` the config imports no module on a file's word.
    """
    given = _settings(layers)
    if env is None and not given.get("env_id"):
        raise UsageError("auto chooses by the environment. Name one: --env-id CartPole-v1.")
    if only_shows and ":" in given["env_id"] and given["env_place"]:
        raise UsageError(
            f"{given['env_place']}: auto has to import the module of {given['env_id']:.60} to "
            "choose. To allow that, give the same id with --env-id."
        )
    stack, source = given.get("runner.frame_stack", 1), init_from or given.get("runner.init_from")
    family, inherited = to_follow(source) if source else (None, {})
    given.setdefault("algo.obs_keys", _fitting(AlgorithmConfig, inherited).get("obs_keys", ()))
    with contextlib.ExitStack() as opened, users_code():
        if env is None or isinstance(env, str):
            wrappers = given.get("env_wrappers", ())
            env = Recipe(env or given["env_id"], given["env_kwargs"], wrappers).make()
        env, params = env if isinstance(env, tuple) else (env, None)
        env = open_env(stack_frames(env, params, stack), params, given["algo.obs_keys"])
        if isinstance(env, HostEnv):
            opened.callback(env.close)
        found = Situation(
            env.layout,
            flat_space(env.action_space),
            compiled=not isinstance(env, HostEnv),
            goals=_has_goals(env, stack),
            budget=given.get("runner.total_timesteps"),
            needs_replay=given.get("runner.dataset") is not None,
            needs_network=network,
            family=family,
        )
    config, reason = choose(found)
    log.info("auto chooses %s, because %s.", algorithm_of(config.algo).name, reason)
    algo = dataclasses.replace(config.algo, **_fitting(type(config.algo), inherited))
    return dataclasses.replace(config, algo=algo)


def _fitting(kind: type[AlgorithmConfig], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a stored run's `settings` that the config `kind` has."""
    names = settings.keys() & field_types(kind).keys()
    return {name: checked(kind, name, settings[name], f"algo.{name}") for name in names}


def _settings(layers: Sequence[Table]) -> dict[str, Any]:
    given: dict[str, Any] = {"env_kwargs": {}}
    for layer in layers:
        for key, value in layer.items():
            section, _, field = key.partition(".")
            with placed(layer.places.get(key)):
                if key in _READ:
                    given[key] = checked(_READ[key], field, value, key)
                elif key == "env_id":
                    given[key], given["env_place"] = convert(value, str, key), layer.places.get(key)
                elif key == "env_wrappers":
                    given[key] = env_setting(key, value)
                elif section == "env_kwargs" and field:
                    given[section][field] = value
    return given


def _has_goals(env: Any, frame_stack: int) -> bool:
    with contextlib.suppress(UsageError):
        return bool(goals_of(env, frame_stack))
    return False

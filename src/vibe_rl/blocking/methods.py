"""Turns the names of baselines and runs into players, all on one network."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from vibe_rl.algorithms.base import Agent
from vibe_rl.env import make
from vibe_rl.env.builtin.optical.baselines import BASELINES
from vibe_rl.env.builtin.optical.environment import Optical
from vibe_rl.env.builtin.optical.options import OFFERED_PATHS, ChoiceOptions, OpticalParams
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.errors import UsageError
from vibe_rl.policy.file import Origin, policy_file, read_policy
from vibe_rl.run_dir import RunDir, find_runs
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.space_checks import check_same_spaces
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")

DEFAULT_ENV_ID = "Optical-NSFNET-v0"
# What a policy was trained to read and to choose from. They leave network and traffic as they are.
_OF_CHOICE = tuple(ChoiceOptions.__dataclass_fields__)
_POLICY_OPTIONS = ("observation", "congestion_cutoff", "k_paths", "path_order", *_OF_CHOICE)
# What shapes training alone, and what a measurement has in its place.
IGNORED = {
    "max_steps": "requests sets how many are measured",
    "warmup_requests": "warmup sets how many come first",
    "start_load": "the load is constant",
    **dict.fromkeys(("reward", "penalty", "spectrum_cost"), "blocked requests are counted"),
}


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    env: Any
    params: OpticalParams
    keys: tuple[str, ...]
    weights: PyTree
    blank_memory: Callable[[int], Any]
    # From weights, memory, observations and states to paths and the next memory.
    act: Callable[[PyTree, Any, PyTree, PyTree], tuple[jax.Array, Any]]


class _Trained(NamedTuple):
    agent: Agent
    weights: PyTree
    origin: Origin


def open_methods(
    names: Sequence[str], env_id: str | None, options: Mapping[str, Any], encoder: Any
) -> list[Method]:
    """The network is that of the first run which was trained on `env_id`, with `options` on top."""
    names = list(dict.fromkeys(one for name in names for one in _runs_in(name)))
    runs = {name: _trained(name, encoder) for name in names if name not in BASELINES}
    origins = [run.origin for run in runs.values() if run.origin.env_id]
    env_id = env_id or (origins[0].env_id if origins else DEFAULT_ENV_ID)
    # On another network, the baselines still choose from what the first run does.
    choices = {
        k: x for run in origins[:1] for k, x in run.env_kwargs.items() if k in _POLICY_OPTIONS
    }
    common = next((origin.env_kwargs for origin in origins if origin.env_id == env_id), choices)
    shared = {**common, **options}
    env, _ = _optical(
        env_id, _of_baseline("ksp_ff", shared) if shared.keys() & _OF_CHOICE else shared
    )
    if not runs:
        unread = {"masks"} if "scored_fit" in names else _OF_CHOICE
        for option in (key for key in options if key in unread):
            log.warning("The option %s has no effect on %s.", option, ", ".join(names))
    for option in (key for key in options if key in IGNORED):
        if option == "max_steps" and env.rate_quotas:  # The quotas are shares of it.
            continue
        log.warning("The option %s has no effect on a measurement: %s.", option, IGNORED[option])
    methods = []
    for name in names:
        if name in BASELINES:
            methods.append(_baseline(name, env_id, shared))
            continue
        origin = runs[name].origin
        if origin.env_wrappers:
            log.warning("%s was trained with wrappers, which a measurement leaves out.", name)
        own = {key: value for key, value in common.items() if key not in _POLICY_OPTIONS}
        own |= {key: value for key, value in origin.env_kwargs.items() if key in _POLICY_OPTIONS}
        seen, seen_params = _optical(env_id, {**own, **options})
        methods.append(_policy(name, runs[name], seen, seen_params, env_id))
        paths = seen.network.k_paths, seen.network.path_order
        if paths != (env.network.k_paths, env.network.path_order):
            log.info("%s chooses from its own %d paths by %s, unlike the others.", name, *paths)
    return methods


def _runs_in(name: str) -> list[str]:
    """The parent of several runs, such as seeds, stands for each of them."""
    if name in BASELINES or not os.path.isdir(name) or RunDir.at(name).policy_path.exists():  # noqa: PTH112 (never raises)
        return [name]
    found = [run.root.name for run in find_runs(name)]
    return [str(Path(name, one)) for one in sorted(found, key=lambda x: (len(x), x))] or [name]


def _optical(env_id: str, options: Mapping[str, Any]) -> tuple[Optical, OpticalParams]:
    env, params = make(env_id, **options)
    if not isinstance(env, Optical):
        raise UsageError(f"{env_id} is not an optical network. Name one, as in {DEFAULT_ENV_ID}.")
    return env, params


def _trained(name: str, encoder: Any) -> _Trained:
    if not os.path.lexists(name):
        raise UsageError(
            f"The method {name!r} is neither a run, a policy file nor a baseline. "
            f"The baselines are {', '.join(BASELINES)}."
        )
    return _Trained(*read_policy(policy_file(name), encoder))


def _of_baseline(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """`scored_fit` chooses from the menu that the options name, and the others from all K paths."""
    if name == "scored_fit":
        offered = options.get("offered_paths") or OFFERED_PATHS
        return options | {"observation": "default", "masks": True, "offered_paths": offered}
    plain = {key: value for key, value in options.items() if key not in _OF_CHOICE}
    return plain | {"observation": "action_mask"}


def _baseline(name: str, env_id: str, options: dict[str, Any]) -> Method:
    env, params = _optical(env_id, _of_baseline(name, options))
    layout = JaxEnv(env, params, ()).layout

    def act(weights: None, memory: None, obs: PyTree, states: PyTree) -> tuple[jax.Array, None]:
        seen = layout.nest(unpacked(obs).parts)
        return jax.vmap(functools.partial(BASELINES[name], env))(states, seen), None

    return Method(name, env, params, (), None, lambda _: None, act)


def _policy(name: str, run: _Trained, env: Optical, params: OpticalParams, env_id: str) -> Method:
    agent, stacked = run.agent, stack_frames(env, params, run.origin.frame_stack)
    keys = agent.task.obs_keys
    check_same_spaces(agent.task, JaxEnv(stacked, params, keys), env_id, name)

    def act(weights: PyTree, memory: Any, obs: PyTree, states: PyTree) -> tuple[jax.Array, Any]:
        return agent.act(weights, memory, obs, None)

    return Method(name, stacked, params, keys, run.weights, agent.blank_memory, act)

"""Turns an id into an environment."""

import dataclasses
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium

from vibe_rl.env.base import is_jax_env, missing_methods
from vibe_rl.env.host.factory import find_factory
from vibe_rl.env.options import Constructor, param_changes, replace_params
from vibe_rl.env.suites import make_from, suite_of
from vibe_rl.env.user_modules import import_user_module
from vibe_rl.errors import UsageError
from vibe_rl.gymnasium_ids import register_with_gymnasium

# Module and class, by name, so that listing the ids does not import JAX.
_BUILT_IN = {
    "Acrobot-v1": ("acrobot", "Acrobot"),
    "BitFlip-v0": ("bit_flip", "BitFlip"),
    "CartPole-v1": ("cartpole", "CartPole"),
    "GridWorld-v0": ("gridworld", "GridWorld"),
    "MountainCar-v0": ("mountain_car", "MountainCar"),
    "MountainCarContinuous-v0": ("mountain_car", "MountainCarContinuous"),
    "Optical-COST239-v0": ("optical", "Cost239"),
    "Optical-COST266-v0": ("optical", "Cost266"),
    "Optical-JPN48-v0": ("optical", "Jpn48"),
    "Optical-NSFNET-v0": ("optical", "Nsfnet"),
    "Optical-USNET-v0": ("optical", "Usnet"),
    "Pendulum-v1": ("pendulum", "Pendulum"),
    "PixelGridWorld-v0": ("pixel_gridworld", "PixelGridWorld"),
    "Platformer-Endless-v0": ("platformer", "Endless"),
    "Platformer-Hillside-v0": ("platformer", "Hillside"),
    "Platformer-Pipeworks-v0": ("platformer", "Pipeworks"),
}


@dataclasses.dataclass(frozen=True)
class _Entry:
    factory: Callable[..., Any]
    importers: frozenset[str]
    """The modules whose import led to the registration."""


_REGISTERED: dict[str, _Entry] = {}


def register(id: str, factory: Callable[..., Any]) -> None:
    """Let `make(id)` build a JAX environment with `factory`, a class or a function.

    Registering an id again replaces it, as running a notebook's cell twice requires.
    """
    if not isinstance(id, str) or not id or ":" in id:
        raise UsageError(f"An environment id is text without a colon, such as 'My-v0', not {id!r}.")
    if not callable(factory):
        raise UsageError(
            f"register({id!r}, ...) needs a class or a function that builds the environment, "
            f"not an instance of {type(factory).__name__}."
        )
    _REGISTERED[id] = _Entry(factory, _modules_being_imported())


def registered_ids() -> list[str]:
    """The ids of the JAX environments, built-in and registered, in order."""
    return sorted({*_BUILT_IN, *_REGISTERED})


def make(env_id: str, /, **kwargs: Any) -> tuple[Any, Any]:
    """Return `(env, params)` for a JAX environment, or `(factory, None)` for a Gymnasium one.

    `kwargs` go to the constructor, or replace the fields of `params` with the same names. An id of
    the form `module:Id` imports the module first, which may be in the current directory.
    `gymnax:Id`, `jumanji:Id` and the like are the environments of other suites.
    """
    if not isinstance(env_id, str) or env_id.count(":") > 1 or not all(env_id.split(":")):
        raise UsageError(f"An environment id looks like CartPole-v1 or module:Id, not {env_id!r}.")
    module, _, name = env_id.rpartition(":")
    if env_id not in _REGISTERED and (suite := suite_of(env_id)):
        return make_from(suite, env_id, kwargs)
    if module:
        import_user_module(module, env_id)
    entry = _REGISTERED.get(name)
    # Where both registries hold the name, the module says which one is meant.
    if entry and (not module or module in entry.importers or name not in gymnasium.registry):
        return _build(env_id, entry.factory, kwargs)
    if env_id in _BUILT_IN:
        return make_built_in(env_id, **kwargs)
    return find_factory(env_id, kwargs, jax_ids=registered_ids()), None


def gymnasium_twin(env_id: str) -> str | None:
    """The id under which Gymnasium has a built-in environment, with the same options."""
    if env_id in _REGISTERED or env_id not in _BUILT_IN:
        return None
    register_with_gymnasium()
    return f"vibe_rl/{env_id}"


def make_built_in(env_id: str, /, **kwargs: Any) -> tuple[Any, Any]:
    """Like `make` for a built-in id, even if a user has registered another environment under it."""
    module, name = _BUILT_IN[env_id]
    return _build(
        env_id, getattr(importlib.import_module(f"vibe_rl.env.builtin.{module}"), name), kwargs
    )


def _build(env_id: str, factory: Callable[..., Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    constructor = Constructor.of(factory)
    constructor.check_required(env_id, kwargs)
    env = factory(**{name: value for name, value in kwargs.items() if constructor.takes(name)})
    if isinstance(env, gymnasium.Env):
        raise UsageError(
            f"{env_id} is a Gymnasium environment. Register it with gymnasium.register; "
            "vibe_rl.env.register is for JAX environments."
        )
    if not is_jax_env(env):
        lacking = ", ".join(missing_methods(env))
        reason = f"lacks {lacking}" if lacking else "is a class and not an instance"
        raise UsageError(f"{env_id} is not a JAX environment: what its factory returns {reason}.")

    params = env.default_params()
    changes = param_changes(env_id, params, constructor, kwargs)
    return env, replace_params(env_id, params, changes)


def _modules_being_imported() -> frozenset[str]:
    names = set()
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":
            names.add(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    return frozenset(names)

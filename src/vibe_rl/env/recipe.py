"""An environment as a run records it: an id, options and wrappers."""

import dataclasses
import functools
import importlib.util
import inspect
import logging
import sys
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium

from vibe_rl.env.base import is_jax_env
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.registry import gymnasium_twin, make
from vibe_rl.env.user_modules import foreign_modules, import_user_module
from vibe_rl.env.wrapper_text import WrapperCall, parse
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

log = logging.getLogger("vibe_rl")

# A file may name the wrapper classes in these, and it then causes their import.
_KNOWN = ("gymnasium.wrappers.", "minigrid.wrappers.", "vibe_rl.sb3.common.")

# Other projects' modules of wrappers, and ours that stand in for them.
_EQUIVALENTS = {
    "rl_zoo3.wrappers": "vibe_rl.sb3.common.zoo_wrappers",
    "sb3_contrib.common.wrappers": "vibe_rl.sb3.common.wrappers",
    "sb3_contrib.common.wrappers.action_masker": "vibe_rl.sb3.common.wrappers",
    "sb3_contrib.common.wrappers.time_feature": "vibe_rl.sb3.common.wrappers",
    "stable_baselines3.common.atari_wrappers": "vibe_rl.sb3.common.atari_wrappers",
    "stable_baselines3.common.monitor": "vibe_rl.sb3.common.monitor",
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    id: str
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: tuple[str, ...] = ()  # From the innermost outwards.

    def make(self) -> tuple[Any, Any]:
        """What `vibe_rl.env.make` gives, inside the wrappers."""
        steps = [_Wrapping(call, _found(call)) for call in _calls(self.wrappers)]
        env, params = make(self.id, **self.kwargs)
        if is_jax_env(env) and any(_is_wrapper(step.wrapper) for step in steps):
            if (twin := gymnasium_twin(self.id)) is None:
                raise UsageError(f"{self.id} is in JAX, so it takes no wrapper of Gymnasium's.")
            log.info("For its wrappers, %s steps in Python, which is slower.", self.id)
            env, params = make(twin, **self.kwargs)
        if isinstance(env, GymnasiumFactory):
            return env.inside(*steps), None
        return functools.reduce(lambda inner, step: step(inner), steps, env), params

    def changed(self, env_id: str | None, kwargs: dict[str, Any], wrappers: Any) -> "Recipe":
        """With what is given. The options stay only with their id, and the wrappers always."""
        env_id = env_id or self.id
        kept = self.kwargs if env_id == self.id else {}
        return Recipe(env_id, kept | kwargs, self.wrappers if wrappers is None else wrappers)


def import_wrappers(texts: Iterable[str]) -> None:
    """For wrappers that the user has named in person, and not by way of a file."""
    for call in _calls(texts):
        if not call.path.startswith(_KNOWN):
            import_user_module(call.path.rpartition(".")[0], f"The wrapper {call.path}")


@dataclasses.dataclass(frozen=True)
class _Wrapping:
    call: WrapperCall
    wrapper: Callable[..., Any]

    def __call__(self, env: Any) -> Any:
        path, args, kwargs = self.call
        try:
            wrapped = self.wrapper(env, *args, **kwargs)
        except Exception as error:
            if not path.startswith(_KNOWN):  # The user's own code keeps its traceback.
                raise
            reason = f"{type(error).__name__}: {error}".rstrip(": .")
            raise UsageError(f"{self.call} cannot wrap this environment ({reason}).") from None
        if not (is_jax_env(wrapped) if is_jax_env(env) else isinstance(wrapped, gymnasium.Env)):
            raise UsageError(f"{path} must return an environment, but gives {wrapped!r:.60}.")
        return wrapped


def _calls(texts: Iterable[str]) -> list[WrapperCall]:
    calls = (call for text in texts for call in parse(text, "the wrapper"))
    return [call._replace(path=_equivalent(call.path)) for call in calls]


def _equivalent(path: str) -> str:
    """The path of the class to build, which differs for a few well-known modules."""
    place, _, name = path.rpartition(".")
    if place in _EQUIVALENTS:
        asked_for = any(f"{place}.".startswith(f"{module}.") for module in foreign_modules)
        return path if asked_for and place in sys.modules else f"{_EQUIVALENTS[place]}.{name}"
    # Before version 1, Gymnasium had a module for each wrapper.
    if place.rpartition(".")[0] == "gymnasium.wrappers" and not importlib.util.find_spec(place):
        return f"gymnasium.wrappers.{name}"
    return path


def _is_wrapper(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, gymnasium.Wrapper)


def _found(call: WrapperCall) -> Callable[..., Any]:
    """The class or function that `call` names, once its arguments are seen to fit."""
    place, _, name = call.path.rpartition(".")
    if call.path.startswith(_KNOWN) and "._" not in place:
        import_user_module(place, f"The wrapper {call.path}")
    if (module := sys.modules.get(place)) is None:
        raise UsageError(
            f"The wrapper {call.path} is in a module that is not imported, and a file never "
            f"imports code. Add --import {place}, or import it in your script."
        )
    found = getattr(module, name, None)
    own = place in foreign_modules and not call.path.startswith(_KNOWN)
    defined_there = f"{getattr(found, '__module__', None)}.".startswith(f"{place}.")
    if defined_there and not (own or _is_wrapper(found) or call.path.startswith(_KNOWN)):
        raise UsageError(
            f"{call.path} is no gymnasium.Wrapper, so a file cannot have it called. If it is a "
            f"wrapper of yours, add --import {place}, or in Python give the function itself."
        )
    if not (_is_wrapper(found) or (own and defined_there)):
        names = [key for key, value in vars(module).items() if _is_wrapper(value)]
        hint = suggestion(name, names) if names else ""
        raise UsageError(f"{place} has no wrapper {name}. {hint}".strip())
    assert found is not None
    signature = inspect.signature(found)
    try:
        given = signature.bind(None, *call.args, **call.kwargs).arguments
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "no arguments"
        raise UsageError(f"The wrapper {call} is wrong: {error}. It takes {takes}.") from None
    if "func" in given and not own:
        raise UsageError(f"{call.path} needs a function, which text cannot be. Subclass it.")
    return found

"""Wrappers of a single Gymnasium environment, and finding one among its layers."""

from collections.abc import Callable
from typing import Any

import gymnasium

from vibe_rl.errors import UsageError
from vibe_rl.spaces.masks import MASK_KEY

__all__ = ["ActionMasker"]


class ActionMasker(gymnasium.Wrapper):
    """Adds `action_masks()`, from a function of the environment or the name of its method.

    Its mask also replaces any in `info`, which would otherwise come first.
    """

    def __init__(self, env: gymnasium.Env, action_mask_fn: str | Callable[[Any], Any]) -> None:
        super().__init__(env)
        named = isinstance(action_mask_fn, str) and env.has_wrapper_attr(action_mask_fn)
        if not named and not callable(action_mask_fn):
            raise UsageError(
                "action_mask_fn must be a function of the environment, or the name of one of its "
                f"methods, not {action_mask_fn!r:.80}."
            )
        self._source = action_mask_fn

    def reset(self, **options: Any) -> Any:
        return self._with_mask(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return result if any(result[2:-1]) else self._with_mask(result)

    def _with_mask(self, result: Any) -> Any:
        info = result[-1] if isinstance(result, tuple) else None
        if not isinstance(info, dict) or MASK_KEY not in info:
            return result
        return *result[:-1], info | {MASK_KEY: self.action_masks()}

    def action_masks(self) -> Any:
        if isinstance(self._source, str):
            return self.env.get_wrapper_attr(self._source)()
        return self._source(self.env)


def unwrap_wrapper(env: Any, wrapper_class: type) -> Any:
    """The outermost wrapper of that class, or None."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, wrapper_class):
            return env
        env = env.env
    return None


def is_wrapped(env: Any, wrapper_class: type) -> bool:
    return unwrap_wrapper(env, wrapper_class) is not None


def checked_env(env: Any) -> gymnasium.Env:
    if isinstance(env, gymnasium.Env):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        fix = "Build a batch with make_vec_env, or pass this one to vibe_rl.train."
    elif callable(env):
        fix = "Call it to build one, or pass it to make_vec_env."
    elif any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
        fix = "It is written for the old gym package: port it, or wrap it with shimmy."
    else:
        fix = "Pass an instance of a subclass of it."
    raise UsageError(f"The environment must be a gymnasium.Env, not {env!r:.80}. {fix}")

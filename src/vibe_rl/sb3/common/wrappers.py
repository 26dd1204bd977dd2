"""Wrappers of a single Gymnasium environment, and finding one among its layers."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.spaces.masks import MASK_KEY

__all__ = ["ActionMasker", "TimeFeatureObs", "TimeFeatureWrapper"]
__path__: list[str] = []  # A package in sb3-contrib, whose modules `absent.py` supplies.

TimeFeatureObs = np.ndarray | dict[str, np.ndarray]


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


class TimeFeatureWrapper(gymnasium.Wrapper):
    """Appends the share of the episode that is left, to a vector or to a Dict's "observation".

    `max_steps` serves where the environment states no time limit. In `test_mode` the share is 1.
    """

    def __init__(self, env: gymnasium.Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        whole = env.observation_space
        part = whole.spaces.get("observation", whole) if isinstance(whole, spaces.Dict) else whole
        box = checked_box(self, "observations", part, axes=1)
        self.dtype = box.low.dtype.type
        low, high = np.append(box.low, self.dtype(0)), np.append(box.high, self.dtype(1))
        self.observation_space = with_observation(whole, spaces.Box(low, high, dtype=self.dtype))
        self._max_steps = _time_limit(env) or whole_number("max_steps", max_steps, 1)
        self._test_mode, self._time = test_mode, 0

    def reset(self, **options: Any) -> Any:
        self._time = 0
        obs, info = self.env.reset(**options)
        return self._with_time(obs), info

    def step(self, action: Any) -> Any:
        self._time += 1
        obs, *rest = self.env.step(action)
        return self._with_time(obs), *rest

    def _with_time(self, obs: Any) -> Any:
        left = 1 if self._test_mode else 1 - self._time / self._max_steps
        part = obs["observation"] if isinstance(obs, Mapping) else obs
        return with_observation(obs, np.append(part, self.dtype(left)))


def _time_limit(env: gymnasium.Env) -> int | None:
    spec = env.spec
    if spec and not spec.max_episode_steps and spec.namespace == "vibe_rl":
        # The built-in environments keep their own limit, which is not in the registry.
        return getattr(env.unwrapped, "max_steps", None)
    return spec.max_episode_steps if spec else None


def with_observation(whole: Any, part: Any) -> Any:
    """`part` in the place of an observation or its space, or of a dict's entry "observation"."""
    if isinstance(whole, spaces.Dict):
        return spaces.Dict(list((whole.spaces | {"observation": part}).items()))
    return {**whole, "observation": part} if isinstance(whole, Mapping) else part


def checked_box(wrapper: Any, noun: str, space: Any, axes: int | None = None) -> spaces.Box:
    if not isinstance(space, spaces.Box) or axes not in (None, len(space.shape)):
        shape = {None: "", 1: " with one axis"}.get(axes, f" with {axes} axes")
        raise UsageError(f"{type(wrapper).__name__} needs {noun} in a Box{shape}, not in {space}.")
    return space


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

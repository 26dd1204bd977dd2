"""The checks of `vibe-rl check` and of Stable-Baselines3, for an environment that is built."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from vibe_rl.env import check
from vibe_rl.env.check.report import described, shown
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.sb3.common.preprocessing import is_image_space, parts_of
from vibe_rl.sb3.common.wrappers import checked_env

__all__ = ["check_env"]

_STEPS = 50  # Scripts check before every run, and their steps may be slow.
_GOALS = ("achieved_goal", "desired_goal")


class _Watched(gymnasium.Wrapper):
    """Keeps the first step's results, and leaves the environment open."""

    first_step: Any = None

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self.first_step is None and isinstance(result, tuple) and len(result) == 5:
            # Now, since the environment may change its arrays and its goal in the next step.
            self.first_step = [*_of_types(self.env, *result[:4]), *_of_goals(self.env, result)]
        return result

    def close(self) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class _Built(GymnasiumFactory):
    env: Any = None

    def __call__(self, **extra: Any) -> gymnasium.Env:
        return self.env


def check_env(env: gymnasium.Env, warn: bool = True, skip_render_check: bool = True) -> None:
    """Play a few random steps, and raise `AssertionError` if `env` breaks Gymnasium's contract.

    A fault that the models here can train with gives a warning instead.
    """
    report, watched = check.Report(), _Watched(checked_env(env))
    check.check_env(_Built("env", spec=EnvSpec("env"), env=watched), None, report, _STEPS)
    report.findings.pop("time limit", None)  # So few steps say nothing about it.
    errors, advice = [], []
    for kind, (level, place, message) in report.findings.items():
        text = f"{place}: {message}" if place else message
        # Stable-Baselines3 passes an environment that ignores its seed, so its scripts must run.
        if level == "error" and kind != "same seed":
            errors.append(text)
        elif level != "note":
            advice.append(text)
    if not errors:
        advice += _of_spaces(env.observation_space, env.action_space)
        advice += [f"{text} Stable-Baselines3 refuses this." for text in watched.first_step or ()]
    for text in advice if warn else ():
        warnings.warn(text, stacklevel=2)
    if errors:
        raise AssertionError("\n".join(errors))
    if not skip_render_check and env.render_mode is not None:
        env.render()


def _of_spaces(observations: Any, actions: Any) -> Iterator[str]:
    for part in (parts_of(observations) or {None: observations}).values():
        if is_image_space(part, normalized_image=True) and not is_image_space(part):
            yield f"{part} has the axes of an image. If it is one, give it as uint8 from 0 to 255."
    if not isinstance(actions, spaces.Box):
        return
    if (actions.low != -1).any() or (actions.high != 1).any():
        yield (
            f"The action space is {actions}, but a policy starts with actions of about 1 in size. "
            "Make it symmetric and normalized, from -1 to 1, and rescale the action in step."
        )
    if actions.dtype != np.float32:
        yield f"The action space has dtype {actions.dtype}, but policies compute in float32."


def _of_types(env: Any, obs: Any, reward: Any, *flags: Any) -> Iterator[str]:
    space = env.observation_space
    by_key = isinstance(space, spaces.Dict) and isinstance(obs, Mapping)
    for key, part in space.items() if by_key else [(None, space)]:
        name, value = (f"obs[{key!r}]", obs.get(key)) if by_key else ("obs", obs)
        if isinstance(part, spaces.Discrete):
            if not isinstance(value, int | np.integer) or isinstance(value, bool):
                yield f"{name} is {described(value)}, and not an int."
        elif getattr(part, "shape", None) is not None and not isinstance(value, np.ndarray):
            yield f"{name} is {described(value)}, and not a NumPy array."
    if not isinstance(reward, float | int):
        yield f"The reward is {described(reward)}, and not a Python float."
    for name, flag in zip(("terminated", "truncated"), flags, strict=True):
        if not isinstance(flag, bool):
            yield f"{name} is {described(flag)}, and not a Python bool."


def _of_goals(env: Any, step: tuple[Any, ...]) -> Iterator[str]:
    obs, reward, _, _, info = step
    if not hasattr(env.unwrapped, "compute_reward"):
        return
    if not (isinstance(obs, Mapping) and all(key in obs for key in _GOALS)):
        yield f"It has compute_reward, but its observation lacks {' or '.join(_GOALS)}."
        return
    compute, infos = env.get_wrapper_attr("compute_reward"), np.array([info, info])
    try:
        single = compute(*(obs[key] for key in _GOALS), info)
        pair = compute(*(np.stack([np.atleast_1d(obs[key])] * 2) for key in _GOALS), infos)
    except Exception as error:
        yield f"compute_reward must take one goal or a batch of them, but raises {error!r}."
        return
    if np.any(single != reward):
        yield f"The step's reward is {shown(reward)}, but compute_reward gives {shown(single)}."
    elif np.shape(pair) != (2,) or np.any(pair != reward):
        yield f"For a batch of two goals, compute_reward gives {described(pair)}."

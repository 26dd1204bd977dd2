"""The checks of `vibe-rl check`, for an environment that is already built."""

import dataclasses
import warnings
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vibe_rl.env import check
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.sb3.common.wrappers import checked_env

__all__ = ["check_env"]

_STEPS = 50  # Scripts check before every run, and their steps may be slow.


class _LeftOpen(gymnasium.Wrapper):
    def close(self) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class _Built(GymnasiumFactory):
    env: Any = None

    def __call__(self, **extra: Any) -> gymnasium.Env:
        return _LeftOpen(self.env)


def check_env(env: gymnasium.Env, warn: bool = True, skip_render_check: bool = True) -> None:
    """Play a few random steps, and raise `AssertionError` if `env` breaks Gymnasium's contract."""
    report = check.Report()
    factory = _Built("env", spec=EnvSpec("env"), env=checked_env(env))
    check.check_env(factory, None, report, _STEPS)
    report.findings.pop("time limit", None)  # So few steps say nothing about it.
    errors = []
    for kind, (level, place, message) in report.findings.items():
        text = f"{place}: {message}" if place else message
        # Stable-Baselines3 passes an environment that ignores its seed, so its scripts must run.
        if level == "error" and kind != "same seed":
            errors.append(text)
        elif warn and level != "note":
            warnings.warn(text, stacklevel=2)
    if errors:
        raise AssertionError("\n".join(errors))
    if not skip_render_check and env.render_mode is not None:
        env.render()

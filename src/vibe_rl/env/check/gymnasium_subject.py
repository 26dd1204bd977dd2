"""Steps a Gymnasium environment for a check."""

import dataclasses
import numbers
import re
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import PassiveEnvChecker

from vibe_rl.env.check.report import CannotContinue, Report, counted, described
from vibe_rl.env.check.subject import Outcome, checked_info, size_of
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.host.reader import asked_mask
from vibe_rl.env.options import Constructor
from vibe_rl.spaces.masks import MASK_METHOD

_RESET_FIX = (
    "Define reset(self, *, seed=None, options=None), and call super().reset(seed=seed) in it."
)
_STEP_FIX = "Return (obs, reward, terminated, truncated, info)."


class GymnasiumSubject:
    """Does without the wrappers of `gymnasium.make`, which crash on the faults to be reported."""

    kind = "Gymnasium"
    limit_fix = "Pass max_episode_steps to gymnasium.register, or in --env-kwargs."
    seed_fix = (
        "In reset, call super().reset(seed=seed) and restore all state. "
        "Draw every random number from self.np_random."
    )
    reset_mask_fix = "Return it from reset too."

    def __init__(self, factory: GymnasiumFactory, report: Report) -> None:
        # A suite's adapter, or the user's wrappers, are checked as training would meet them.
        spec = None if factory.wrappers else factory.spec
        self._report = report
        self._env = _bare_env(factory, spec) if spec else factory()
        self.observation_space = getattr(self._env, "observation_space", None)
        self.action_space = getattr(self._env, "action_space", None)
        self.has_mask_method = self._attribute(MASK_METHOD) is not None
        self._reset_signature = Constructor.of(self._env.reset)

        limit = spec and (factory.kwargs.get("max_episode_steps") or spec.max_episode_steps)
        self._cut_at = None if limit == -1 else limit
        inner = getattr(self._env.spec, "max_episode_steps", None)
        limits = (self._cut_at, inner, *map(self._attribute, ("max_episode_steps", "max_steps")))
        self.time_limit = next((int(n) for n in limits if isinstance(n, numbers.Integral)), None)
        self._time = 0

    def reset(self, seed: int | None) -> Outcome:
        self._time = 0
        arguments: dict[str, Any] = {"seed": seed, "options": None}
        if lacking := [name for name in arguments if not self._reset_signature.takes(name)]:
            self._report.error("reset", f"reset does not take {' or '.join(lacking)}. {_RESET_FIX}")
        try:
            result = self._env.reset(**{k: v for k, v in arguments.items() if k not in lacking})
        except TypeError as error:
            # A wrapper takes both, and passes them on to an environment that may not.
            refusal = r"(\w*\.?reset)\(\) got an unexpected keyword argument '(seed|options)'"
            if match := re.search(refusal, str(error)):
                raise CannotContinue(f"{match[1]} does not take {match[2]}. {_RESET_FIX}") from None
            raise
        if isinstance(result, tuple) and len(result) == 2:
            return Outcome(result[0], checked_info(self._report, result[1], "reset"))
        message = f"reset returns {described(result)}, not a pair. Return (obs, info)."
        if result is None:
            raise CannotContinue(message)
        self._report.error("reset result", message)
        return Outcome(result, {})

    def step(self, action: Any) -> Outcome:
        result: Any = self._env.step(action)
        if size_of(result) == 4:
            message = f"step returns 4 values, as in the old gym API. {_STEP_FIX}"
            self._report.error("step result", message)
            result = (*result[:3], False, result[3])
        if size_of(result) != 5:
            raise CannotContinue(f"step returns {counted(size_of(result), 'value')}. {_STEP_FIX}")
        obs, reward, terminated, truncated, info = result
        self._time += 1
        truncated = True if self._time == self._cut_at else truncated
        return Outcome(obs, checked_info(self._report, info, "step"), reward, terminated, truncated)

    def action_masks(self) -> Any:
        return asked_mask(self._env)

    def close(self) -> None:
        self._env.close()

    def _attribute(self, name: str) -> Any:
        return self._env.get_wrapper_attr(name) if self._env.has_wrapper_attr(name) else None


def _bare_env(factory: GymnasiumFactory, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    bare = dataclasses.replace(factory, spec=dataclasses.replace(spec, order_enforce=False))
    try:
        env = bare(disable_env_checker=True, max_episode_steps=-1)
    except TypeError as error:
        if "gymnasium.Env" not in str(error):
            raise
        raise CannotContinue(
            "The environment is not a gymnasium.Env. Inherit from that class, or add a JAX "
            "environment with vibe_rl.env.register."
        ) from None
    # An entry point that calls `gymnasium.make` itself brings another checker along.
    while isinstance(env, PassiveEnvChecker):
        env = env.env
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer.env, PassiveEnvChecker):
            layer.env = layer.env.env
        else:
            layer = layer.env
    return env

"""Finding where a NaN or an infinity first appears."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn, VecEnvWrapper
from vibe_rl.sb3.common.vec_env.listed import adapted

__all__ = ["VecCheckNan"]


class VecCheckNan(VecEnvWrapper):
    """Warns of a NaN in an action, an observation or a reward, or raises `ValueError`."""

    def __init__(
        self,
        venv: Any,
        raise_exception: bool = False,
        warn_once: bool = True,
        check_inf: bool = True,
    ) -> None:
        super().__init__(adapted(venv))
        self.raise_exception, self.warn_once, self.check_inf = raise_exception, warn_once, check_inf
        self._warned = False
        self._actions: Any = None
        self._observations: Any = None

    def reset(self) -> VecEnvObs:
        self._observations = self.venv.reset()
        self._check({"observations": self._observations}, "the environment's reset")
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        self._check({"actions": actions}, "the model, for the observations", self._observations)
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        values = {"observations": self._observations, "rewards": rewards}
        self._check(values, "the environment, for the actions", self._actions)
        return self._observations, rewards, dones, infos

    def check_array_value(self, name: str, value: np.ndarray) -> list[tuple[str, str]]:
        """`(name, "inf")` and `(name, "nan")`, for each of the two that it holds."""
        tests = {"inf": np.isinf, "nan": np.isnan} if self.check_inf else {"nan": np.isnan}
        if np.asarray(value).dtype.kind not in "fc":
            return []
        return [(name, kind) for kind, test in tests.items() if test(value).any()]

    def _check(self, values: dict[str, Any], source: str, given: Any = None) -> None:
        if self._warned and self.warn_once and not self.raise_exception:
            return
        found = [x for name, array in _arrays(values) for x in self.check_array_value(name, array)]
        if not found:
            return
        faults = ", ".join(f"found {kind} in {name}" for name, kind in found)
        message = f"VecCheckNan {faults}. It came from {source}"
        message += "." if given is None else f" {given}."
        if self.raise_exception:
            raise ValueError(message)
        self._warned = True
        warnings.warn(message, stacklevel=4)


def _arrays(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _arrays(part, f"{name}.{key}" if name else str(key))
    else:
        yield name, np.asarray(value)

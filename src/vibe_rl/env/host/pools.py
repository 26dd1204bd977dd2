"""Batches of Gymnasium environments that step together on the host."""

import contextlib
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from vibe_rl.env.host.reader import LIFE_LOST, Reader, checked_reset
from vibe_rl.errors import UsageError
from vibe_rl.spaces.extras import Shapes, extras_in
from vibe_rl.spaces.layout import each_array
from vibe_rl.spaces.nested_actions import member


class PoolStep(NamedTuple):
    obs: Any  # What to act on next, packed with its mask.
    next_obs: Any  # What the action led to. It differs from `obs` at an episode's end.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    endings: dict[int, dict[str, float]]  # Numeric info of each environment whose episode ended.
    resetting: np.ndarray | None = None  # Environments that spent the call on a reset.
    extras: list[dict[str, np.ndarray]] | None = None  # Each one's part of `Pool.extras`.
    lives_lost: Sequence[int] = ()  # Environments where the agent's episode ends, and no other.
    totals: Mapping[int, dict[str, Any]] = {}  # A team's return and length, beside its ending.
    mirrors: np.ndarray | None = None  # For each row, the one whose action and step it shows.


class Pool(Protocol):
    num_envs: int
    reader: Reader
    extras: Shapes  # The entries of `info` that `step` returns.

    def reset(self, seeds: list[int]) -> Any: ...

    def step(self, actions: Any) -> PoolStep: ...

    def close(self) -> None: ...


class LocalPool:
    """Environments in this process. It leaves out the info merging that slows `SyncVectorEnv`."""

    def __init__(self, envs: Sequence[gymnasium.Env], reader: Reader) -> None:
        self._envs, self.reader = envs, reader
        self.num_envs = len(envs)
        self.extras: Shapes = {}

    def reset(self, seeds: list[int]) -> Any:
        batch = self.reader.blank(self.num_envs)
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            obs, info = checked_reset(env.reset(seed=seed))
            self.reader.layout.check(obs)
            self.reader.write(batch, index, obs, info, env)
        return batch

    def step(self, actions: Any) -> PoolStep:
        count, write, plain = self.num_envs, self.reader.write, self.reader.plain
        obs = next_obs = self.reader.blank(count)
        reward = np.empty(count)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        endings, starts, lost = {}, {}, []
        extras: Any = [] if self.extras else None
        discrete = type(self.reader.action_space) is gymnasium.spaces.Discrete
        if type(actions) is not np.ndarray:
            members = [member(actions, index) for index in range(count)]
        else:
            members = actions.tolist() if discrete else [actions[i, ...] for i in range(count)]
        for index, env in enumerate(self._envs):
            result = env.step(members[index])
            if len(result) != 5:
                raise UsageError(
                    "The environment's step must return (observation, reward, terminated, "
                    f"truncated, info), but returns {len(result)} values."
                )
            seen, gain, stopped, cut, info = result
            # Copies the observation before any reset, as an environment may reuse its array.
            if plain and not info:  # The common case, where even a call shows in the rate.
                next_obs[index] = seen
            else:
                write(next_obs, index, seen, info, env, stopped)
                if info and LIFE_LOST in info:
                    lost.append(index)
            reward[index] = gain.item() if type(gain) is np.ndarray else gain
            if extras is not None:
                extras.append(extras_in(info, self.extras))
            if stopped or cut:
                terminated[index], truncated[index] = bool(stopped), bool(cut)
                endings[index] = numeric_info(info)
                starts[index] = env.reset()
        if starts:
            obs = each_array(np.copy, next_obs)
            for index, (seen, info) in starts.items():
                write(obs, index, seen, info, self._envs[index])
        return PoolStep(obs, next_obs, reward, terminated, truncated, endings, None, extras, lost)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def built(factory: Callable[[], Any], count: int) -> list[Any]:
    """`count` environments. If one cannot be built, those before it are closed."""
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(factory())) for _ in range(count)]
        stack.pop_all()
    return envs


def numeric_info(info: Mapping[Any, Any]) -> dict[str, float]:
    """The entries of `info` that a log can hold: single finite numbers of up to 64 bits."""
    found = ((str(name), _number(value)) for name, value in info.items())
    return {name: value for name, value in found if value is not None}


def _number(value: Any) -> float | None:
    """A float, unless that would round a whole number."""
    if isinstance(value, np.ndarray | np.generic):
        if value.shape or value.dtype.kind not in "biuf":
            return None
        # By way of its digits, a float32 of 0.1 does not turn into 0.10000000149.
        shorten = value.dtype == np.float32 and abs(value.item()) < 2**24
        value = float(str(value)) if shorten else value.item()
    if isinstance(value, numbers.Integral) and abs(whole := int(value)) > 2**53:
        return whole if -(2**63) <= whole < 2**64 else None
    finite = isinstance(value, numbers.Real) and abs(value) <= sys.float_info.max  # type: ignore[operator]
    return float(value) if finite else None

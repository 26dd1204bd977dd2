"""The wrappers of RL Baselines3 Zoo, which has them in `rl_zoo3.wrappers`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vibe_rl.env.host.no_velocity import MaskVelocityWrapper
from vibe_rl.env.options import checked_value
from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.sb3.common.resizing import resized
from vibe_rl.sb3.common.wrappers import TimeFeatureWrapper, checked_box, with_observation

__all__ = [
    "ActionNoiseWrapper",
    "ActionSmoothingWrapper",
    "DelayedRewardWrapper",
    "FrameSkip",
    "HistoryWrapper",
    "HistoryWrapperObsDict",
    "MaskVelocityWrapper",
    "TimeFeatureWrapper",
    "TruncatedOnSuccessWrapper",
    "YAMLCompatResizeObservation",
]


class FrameSkip(gymnasium.Wrapper):
    """Repeats each action `skip` times, and sums the rewards."""

    def __init__(self, env: gymnasium.Env, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = whole_number("skip", skip, 1)

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(self._skip):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


class HistoryWrapper(gymnasium.Wrapper):
    """Shows the last `horizon` observations and then as many actions, each oldest first."""

    def __init__(self, env: gymnasium.Env, horizon: int = 2) -> None:
        super().__init__(env)
        self.horizon = whole_number("horizon", horizon, 1)
        seen = checked_box(self, "observations", self._part(env.observation_space), axes=1)
        boxes = [seen] * horizon + [checked_box(self, "actions", env.action_space, 1)] * horizon
        low = np.concatenate([box.low for box in boxes], dtype=seen.dtype, casting="unsafe")
        high = np.concatenate([box.high for box in boxes], dtype=seen.dtype, casting="unsafe")
        history = spaces.Box(low, high, dtype=low.dtype.type)
        self.observation_space = with_observation(env.observation_space, history)
        self._history = np.zeros_like(low)
        self._actions_at = horizon * seen.shape[0]

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        self._history[:] = 0
        return self._with_history(obs), info

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        _push(self._history[self._actions_at :], action)
        return self._with_history(obs), *rest

    def _part(self, whole: Any) -> Any:
        return whole

    def _with_history(self, obs: Any) -> Any:
        _push(self._history[: self._actions_at], self._part(obs))
        return with_observation(obs, self._history.copy())


class HistoryWrapperObsDict(HistoryWrapper):
    """`HistoryWrapper` for the entry "observation" of a Dict."""

    def __init__(self, env: gymnasium.Env, horizon: int = 2) -> None:
        space = env.observation_space
        if not isinstance(space, spaces.Dict) or "observation" not in space.spaces:
            raise UsageError(f'{type(self).__name__} needs a Dict with "observation", not {space}.')
        super().__init__(env, horizon)

    def _part(self, whole: Any) -> Any:
        return whole["observation"]


def _push(queue: np.ndarray, newest: Any) -> None:
    queue[:] = np.concatenate([queue[len(newest) :], newest])


class YAMLCompatResizeObservation(gymnasium.ObservationWrapper):
    """Resizes a picture to `shape`, which is its height and width."""

    def __init__(self, env: gymnasium.Env, shape: Sequence[int]) -> None:
        super().__init__(env)
        space = checked_box(self, "observations", env.observation_space)
        if len(space.shape) not in (2, 3) or space.dtype != np.uint8:
            raise UsageError(f"{type(self).__name__} needs a picture of bytes, not {space}.")
        if np.shape(shape) != (2,):
            raise UsageError(f"shape must be a height and a width, not {shape!r}.")
        self.shape = tuple(whole_number("shape", side, 1) for side in shape)
        self.observation_space = spaces.Box(0, 255, (*self.shape, *space.shape[2:]), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return resized(observation, *self.shape)


class ActionSmoothingWrapper(gymnasium.Wrapper):
    """Acts with a moving mean of the actions, which keeps `smoothing_coef` of its last value."""

    def __init__(self, env: gymnasium.Env, smoothing_coef: float = 0.0) -> None:
        super().__init__(env)
        checked_box(self, "actions", env.action_space)
        self.smoothing_coef = _number(self, "smoothing_coef", smoothing_coef, at_least=0, at_most=1)
        self.smoothed_action: Any = 0.0

    def reset(self, **options: Any) -> Any:
        self.smoothed_action = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        kept = self.smoothing_coef
        self.smoothed_action = kept * self.smoothed_action + (1 - kept) * np.asarray(action)
        return self.env.step(self.smoothed_action)


class ActionNoiseWrapper(gymnasium.Wrapper):
    """Adds normal noise to each action, from NumPy's global generator. The agent is not told."""

    def __init__(self, env: gymnasium.Env, noise_std: float = 0.1) -> None:
        super().__init__(env)
        self._box = checked_box(self, "actions", env.action_space)
        self.noise_std = _number(self, "noise_std", noise_std, at_least=0)

    def step(self, action: Any) -> Any:
        noisy = np.random.normal(action, self.noise_std)
        return self.env.step(noisy.clip(self._box.low, self._box.high).astype(self._box.dtype))


class DelayedRewardWrapper(gymnasium.Wrapper):
    """Holds rewards back, and pays their sum every `delay` steps and at an episode's end."""

    def __init__(self, env: gymnasium.Env, delay: int = 10) -> None:
        super().__init__(env)
        self.delay = whole_number("delay", delay, 1)
        self.current_step, self.accumulated_reward = 0, 0.0

    def reset(self, **options: Any) -> Any:
        self.current_step, self.accumulated_reward = 0, 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.current_step += 1
        owed = self.accumulated_reward + float(reward)
        due = terminated or truncated or not self.current_step % self.delay
        paid, self.accumulated_reward = (owed, 0.0) if due else (0.0, owed)
        return obs, paid, terminated, truncated, info


class TruncatedOnSuccessWrapper(gymnasium.Wrapper):
    """Truncates after `n_successes` steps in a row with info["is_success"], and shifts rewards."""

    def __init__(
        self, env: gymnasium.Env, reward_offset: float = 0.0, n_successes: int = 1
    ) -> None:
        super().__init__(env)
        self.reward_offset = _number(self, "reward_offset", reward_offset)
        self.n_successes, self.current_successes = whole_number("n_successes", n_successes, 1), 0

    def reset(self, **options: Any) -> Any:
        self.current_successes = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.current_successes = self.current_successes + 1 if info.get("is_success") else 0
        enough = self.current_successes >= self.n_successes
        return obs, float(reward) + self.reward_offset, terminated, truncated or enough, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        inner = self.env.get_wrapper_attr("compute_reward")
        return inner(achieved_goal, desired_goal, info) + self.reward_offset


def _number(wrapper: Any, name: str, value: Any, **limits: float) -> float:
    return checked_value(type(wrapper).__name__, name, value, float, **limits)

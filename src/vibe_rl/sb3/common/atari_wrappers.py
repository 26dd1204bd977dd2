"""The preprocessing of Atari games by Mnih et al. 2015, one wrapper for each step."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from vibe_rl.errors import UsageError
from vibe_rl.options import refusal, whole_number
from vibe_rl.sb3.common.resizing import resized
from vibe_rl.sb3.common.wrappers import checked_box

__all__ = [
    "AtariWrapper",
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "MaxAndSkipEnv",
    "NoopResetEnv",
    "StickyActionEnv",
    "WarpFrame",
]

_NOOP, _FIRE = 0, 1


class StickyActionEnv(gymnasium.Wrapper):
    """With that probability, the previous action is played in the place of the chosen one."""

    def __init__(self, env: gymnasium.Env, action_repeat_probability: float) -> None:
        super().__init__(env)
        _check_action(self, _NOOP, "NOOP")
        if not 0 <= action_repeat_probability <= 1:
            raise refusal("action_repeat_probability", "from 0 to 1", action_repeat_probability)
        self.action_repeat_probability, self._previous = action_repeat_probability, _NOOP

    def reset(self, **options: Any) -> Any:
        self._previous = _NOOP
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        sticks = self.np_random.random() < self.action_repeat_probability
        self._previous = self._previous if sticks else action
        return self.env.step(self._previous)


class NoopResetEnv(gymnasium.Wrapper):
    """Starts each episode by doing nothing for 1 to `noop_max` steps."""

    def __init__(self, env: gymnasium.Env, noop_max: int = 30) -> None:
        super().__init__(env)
        _check_action(self, _NOOP, "NOOP")
        self.noop_max, self.noop_action = whole_number("noop_max", noop_max, 1), _NOOP
        self.override_num_noops: int | None = None

    def reset(self, **options: Any) -> Any:
        start = self.env.reset(**options)
        count = self.override_num_noops
        for _ in range(self.np_random.integers(1, self.noop_max + 1) if count is None else count):
            start = _step_or_restart(self.env, self.noop_action, options)
        return start


class FireResetEnv(gymnasium.Wrapper):
    """Starts the games that wait for FIRE, by pressing it and then the next action."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        _check_action(self, _FIRE, "FIRE")

    def reset(self, **options: Any) -> Any:
        self.env.reset(**options)
        _step_or_restart(self.env, _FIRE, options)
        return _step_or_restart(self.env, _FIRE + 1, options)[0], {}


class EpisodicLifeEnv(gymnasium.Wrapper):
    """A lost life ends the episode, but the game restarts only when it is over."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._game = _game(self, "ale")
        self.lives, self.was_real_done = 0, True

    def reset(self, **options: Any) -> Any:
        if self.was_real_done:
            start = self.env.reset(**options)
        else:
            start = _step_or_restart(self.env, _NOOP, options)
        self.lives = self._game.ale.lives()
        return start

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        before, self.lives = self.lives, self._game.ale.lives()
        # Some games show no lives for a few frames before they end, and that end is enough.
        return obs, reward, terminated or 0 < self.lives < before, truncated, info


class MaxAndSkipEnv(gymnasium.Wrapper):
    """Repeats each action `skip` times. Sprites flicker, so it shows the brighter of two frames."""

    def __init__(self, env: gymnasium.Env, skip: int = 4) -> None:
        super().__init__(env)
        space = checked_box(self, "observations", env.observation_space)
        self._skip = whole_number("skip", skip, 1)
        self._last_two = np.zeros((2, *space.shape), space.dtype)

    def step(self, action: Any) -> Any:
        total = 0.0
        for left in reversed(range(self._skip)):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if left < 2:
                self._last_two[left] = obs
            if terminated or truncated:
                break
        return np.maximum(*self._last_two), total, terminated, truncated, info


class ClipRewardEnv(gymnasium.RewardWrapper):
    """Replaces each reward by its sign."""

    def reward(self, reward: SupportsFloat) -> float:
        return float(np.sign(float(reward)))


class WarpFrame(gymnasium.ObservationWrapper):
    """Turns a colour picture into a grey one of shape [height, width, 1]."""

    def __init__(self, env: gymnasium.Env, width: int = 84, height: int = 84) -> None:
        super().__init__(env)
        space = checked_box(self, "observations", env.observation_space, axes=3)
        if space.shape[2] not in (3, 4):
            raise UsageError(f"WarpFrame needs pictures of shape [height, width, 3], not {space}.")
        self.width, self.height = whole_number("width", width, 1), whole_number("height", height, 1)
        self.observation_space = spaces.Box(0, 255, (height, width, 1), space.low.dtype.type)

    def observation(self, frame: np.ndarray) -> np.ndarray:
        if frame.dtype == np.uint8:  # Pillow has the same weights, and is faster.
            grey = np.asarray(Image.fromarray(frame).convert("L"))
        else:
            grey = (frame[..., :3] @ [0.299, 0.587, 0.114]).astype(frame.dtype)
        return resized(grey, self.height, self.width)[..., None]


class AtariWrapper(gymnasium.Wrapper):
    """All of this module's wrappers. A 0 or False leaves one out, as does a `frame_skip` of 1."""

    def __init__(
        self,
        env: gymnasium.Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        super().__init__(env)
        fires = "FIRE" in _game(self, "get_action_meanings").get_action_meanings()
        if action_repeat_probability:
            env = StickyActionEnv(env, action_repeat_probability)
        if whole_number("noop_max", noop_max, 0):
            env = NoopResetEnv(env, noop_max)
        if whole_number("frame_skip", frame_skip, 0) > 1:
            env = MaxAndSkipEnv(env, frame_skip)
        env = EpisodicLifeEnv(env) if terminal_on_life_loss else env
        env = WarpFrame(FireResetEnv(env) if fires else env, screen_size, screen_size)
        self.env = ClipRewardEnv(env) if clip_reward else env


def _step_or_restart(env: gymnasium.Env, action: int, options: dict[str, Any]) -> Any:
    """A step within a reset, which must not leave the episode ended."""
    obs, _, terminated, truncated, info = env.step(action)
    return env.reset(**options) if terminated or truncated else (obs, info)


def _game(wrapper: gymnasium.Wrapper, attribute: str) -> Any:
    if not hasattr(game := wrapper.unwrapped, attribute):
        raise UsageError(
            f"{type(wrapper).__name__} needs an Atari game with its raw frames, but "
            f"{type(game).__name__} has no {attribute}. On the command line, write ale_py:ID."
        )
    return game


def _check_action(wrapper: gymnasium.Wrapper, index: int, meaning: str) -> None:
    meanings = list(_game(wrapper, "get_action_meanings").get_action_meanings())
    if meanings[index : index + 1] != [meaning]:
        raise UsageError(
            f"{type(wrapper).__name__} needs action {index} to be {meaning}, "
            f"but this game's actions are {meanings}."
        )

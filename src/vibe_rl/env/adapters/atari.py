"""Atari games with the preprocessing of Mnih et al. 2015, which ALE does on threads of its own."""

import dataclasses
import logging
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from vibe_rl.env.host.batched import Batch, BatchedFactory
from vibe_rl.env.host.factory import GymnasiumFactory, find_factory
from vibe_rl.env.host.reader import LIFE_LOST
from vibe_rl.env.options import checked_value, unknown_option
from vibe_rl.errors import UsageError

log = logging.getLogger("vibe_rl")

_FOR_TRAINING = {"clip_rewards": True, "terminal_on_life_loss": True}
# Each option's default and least value. The id chooses those that Gymnasium's registry has.
_OPTIONS: dict[str, tuple[Any, float | None]] = {
    **{"frameskip": (4, 1), "stack_num": (4, 1), "img_height": (84, 8), "img_width": (84, 8)},
    **{"noop_max": (30, 0), "use_fire_reset": (True, None), "full_action_space": (False, None)},
    **{"repeat_action_probability": (0.0, 0), "max_num_frames_per_episode": (108_000, 1)},
    **{name: (value, None) for name, value in _FOR_TRAINING.items()},
}
_ONLY_RAW = {"obs_type", "mode", "difficulty", "max_episode_steps", "render_mode", "continuous"}
_ZOOM = 4


class AtariBatch(Batch):
    """Rewards are the game's own, and an episode is a whole game."""

    def __init__(self, game: str, count: int, options: dict[str, Any]) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        own = {name: value for name, value in options.items() if name not in _FOR_TRAINING}
        mode = AutoresetMode.SAME_STEP
        self._games = ale_py.AtariVectorEnv(
            game, count, autoreset_mode=mode, reward_clipping=False, **own
        )
        self.num_envs, self._tells_lives = count, options["terminal_on_life_loss"]
        self.single_observation_space = self._games.single_observation_space
        self.single_action_space = self._games.single_action_space
        self.time_limit = -(-options["max_num_frames_per_episode"] // options["frameskip"])
        self.picture = _picture

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, found = self._games.reset(seed=np.array(seed) % 2**31)
        self._lives = found["lives"].copy()
        return obs, {}

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, found = self._games.step(actions)
        info: dict[str, Any] = {}
        if (ended := terminated | truncated).any():
            info = {"final_obs": found["final_obs"], "final_info": {}}
        if self._tells_lives and (lost := (found["lives"] < self._lives) & ~ended).any():
            info[LIFE_LOST] = lost
        self._lives = found["lives"].copy()
        return obs, reward, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        del self._games  # ALE's threads end only with the object that owns them.


@dataclasses.dataclass(frozen=True)
class AtariFactory(BatchedFactory):
    @property
    def clips_rewards(self) -> bool:
        return self.kwargs["clip_rewards"]

    @property
    def slides_frames(self) -> bool:
        return not self.wrappers and self.kwargs["stack_num"] > 1

    def batch(self, count: int) -> Batch:
        options = dict(self.kwargs)
        return AtariBatch(options.pop("game"), count, options)


def make(env_id: str, kwargs: dict[str, Any]) -> tuple[GymnasiumFactory, None]:
    """With an option that only ALE's plain environment has, this gives that one."""
    if env_id not in gymnasium.registry or _ONLY_RAW & kwargs.keys():
        return find_factory(env_id, kwargs, ()), None
    options = {name: default for name, (default, _) in _OPTIONS.items()}
    options |= {k: x for k, x in gymnasium.registry[env_id].kwargs.items() if k != "frameskip"}
    for name, value in kwargs.items():
        if name not in _OPTIONS:
            raise unknown_option(env_id, name, _OPTIONS)
        default, least = _OPTIONS[name]
        options[name] = checked_value(env_id, name, value, type(default), at_least=least)
    if options["repeat_action_probability"] > 1:
        raise UsageError(f"Option repeat_action_probability of {env_id} must be at most 1.")
    log.info("%s has the standard preprocessing. For raw frames, name ale_py:%s.", env_id, env_id)
    return AtariFactory(env_id, options), None


def _picture(frames: np.ndarray) -> np.ndarray:
    """What the agent sees, enlarged."""
    return frames[-1].repeat(_ZOOM, 0).repeat(_ZOOM, 1)[..., None].repeat(3, 2)

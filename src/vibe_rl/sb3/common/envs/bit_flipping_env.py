"""The task with which Andrychowicz et al. 2017 introduce hindsight replay."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number

__all__ = ["BitFlippingEnv"]

_KEYS = ("observation", "achieved_goal", "desired_goal")


class BitFlippingEnv(gymnasium.Env):
    """Each step costs 1 until all bits are set. An action flips one, or each where it is above 0.

    The bits are seen as a vector, as one number, or as the first pixels of an image.
    """

    spec = EnvSpec("BitFlippingEnv-v0")

    def __init__(
        self,
        n_bits: int = 10,
        continuous: bool = False,
        max_steps: int | None = None,
        discrete_obs_space: bool = False,
        image_obs_space: bool = False,
        channel_first: bool = True,
        render_mode: str = "human",
    ) -> None:
        if discrete_obs_space and image_obs_space:
            raise UsageError("Set discrete_obs_space or image_obs_space, and not both.")
        self._bits = spaces.MultiBinary(whole_number("n_bits", n_bits, 1))
        self.continuous, self.render_mode = continuous, render_mode
        self.discrete_obs_space, self.image_obs_space = discrete_obs_space, image_obs_space
        self.image_shape = (1, 36, 36) if channel_first else (36, 36, 1)
        self.max_steps, self.current_step = n_bits if max_steps is None else max_steps, 0
        self.desired_goal = np.ones(n_bits, np.int8)
        self.action_space = spaces.Box(-1, 1, (n_bits,)) if continuous else spaces.Discrete(n_bits)
        self.observation_space = spaces.Dict({key: self._goal_space(n_bits) for key in _KEYS})

    def seed(self, seed: int) -> None:
        self._bits.seed(seed)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.seed(seed)
        self.state, self.current_step = self._bits.sample(), 0
        return self._observed(), {}

    def step(self, action: Any) -> Any:
        self.state[np.asarray(action) > 0 if self.continuous else action] ^= 1
        self.current_step += 1
        obs = self._observed()
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], None).item()
        done = reward == 0
        return obs, reward, done, self.current_step >= self.max_steps, {"is_success": done}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, _info: Any) -> np.ndarray:
        """One reward for each goal of a batch. A single goal counts as a batch of one."""
        size = math.prod(self.observation_space["desired_goal"].shape)  # type: ignore[index]
        differ = np.reshape(achieved_goal, (-1, size)) != np.reshape(desired_goal, (-1, size))
        return np.where(differ.any(axis=1), np.float32(-1), np.float32(0))

    def convert_if_needed(self, state: np.ndarray) -> Any:
        """Bits as the observation shows them."""
        if self.discrete_obs_space:
            return sum(int(bit) << place for place, bit in enumerate(state))
        if not self.image_obs_space:
            return state.copy()
        image = np.zeros(self.image_shape, np.uint8)
        image.flat[np.flatnonzero(state)] = 255
        return image

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            return self.state.copy()
        print(self.state)
        return None

    def _goal_space(self, n_bits: int) -> spaces.Space:
        if self.image_obs_space:
            return spaces.Box(0, 255, self.image_shape, np.uint8)
        return spaces.Discrete(2**n_bits) if self.discrete_obs_space else spaces.MultiBinary(n_bits)

    def _observed(self) -> dict[str, Any]:
        values = map(self.convert_if_needed, (self.state, self.state, self.desired_goal))
        return dict(zip(_KEYS, values, strict=True))

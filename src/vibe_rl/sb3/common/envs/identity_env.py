"""Environments that show a random member of a space at each step."""

import copy
import types
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError

__all__ = [
    "FakeImageEnv",
    "IdentityEnv",
    "IdentityEnvBox",
    "IdentityEnvMultiBinary",
    "IdentityEnvMultiDiscrete",
]


class _RandomStates(gymnasium.Env):
    def __init__(self, observation_space: Any, action_space: Any, ep_length: int) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.ep_length, self.current_step, self.num_resets = ep_length, 0, 0
        # A copy, so that the states and a script's random actions come from separate generators.
        self._states = copy.deepcopy(observation_space)
        self._states.seed()
        self._choose_next_state()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self._states.seed(int(self.np_random.integers(2**31)))
        self.current_step, self.num_resets = 0, self.num_resets + 1
        self._choose_next_state()
        return self.state, {}

    def step(self, action: Any) -> Any:
        reward = self._get_reward(action)
        self.current_step += 1
        self._choose_next_state()
        return self.state, reward, False, self.current_step >= self.ep_length, {}

    def render(self) -> None:
        """There is nothing to draw."""

    def _choose_next_state(self) -> None:
        self.state = self._states.sample()

    def _get_reward(self, action: Any) -> float:
        return 0.0


class IdentityEnv(_RandomStates):
    """Pays 1 for the action that equals the observation, in `space` or else in Discrete(dim)."""

    __class_getitem__: Any = classmethod(types.GenericAlias)  # As in IdentityEnv[int].

    def __init__(self, dim: int | None = None, space: Any = None, ep_length: int = 100) -> None:
        if dim is not None and space is not None:
            raise UsageError("IdentityEnv takes dim or space, and not both.")
        if space is None:
            space = spaces.Discrete(1 if dim is None else dim)
        super().__init__(space, space, ep_length)

    def _get_reward(self, action: Any) -> float:
        return float(np.all(action == self.state))


class IdentityEnvBox(IdentityEnv):
    """Pays 1 for a number within `eps` of the observed one."""

    def __init__(
        self, low: float = -1.0, high: float = 1.0, eps: float = 0.05, ep_length: int = 100
    ) -> None:
        super().__init__(None, spaces.Box(low, high, (1,)), ep_length)
        self.eps = eps

    def _get_reward(self, action: Any) -> float:
        return float(np.all(abs(action - self.state) <= self.eps))


class IdentityEnvMultiDiscrete(IdentityEnv):
    """Two choices, each among `dim`."""

    def __init__(self, dim: int = 1, ep_length: int = 100) -> None:
        super().__init__(None, spaces.MultiDiscrete([dim] * 2), ep_length)


class IdentityEnvMultiBinary(IdentityEnv):
    def __init__(self, dim: int = 1, ep_length: int = 100) -> None:
        super().__init__(None, spaces.MultiBinary(dim), ep_length)


class FakeImageEnv(_RandomStates):
    """Ten steps of noise with no reward. Without `discrete`, an action is five numbers."""

    def __init__(
        self,
        action_dim: int = 6,
        screen_height: int = 84,
        screen_width: int = 84,
        n_channels: int = 1,
        discrete: bool = True,
        channel_first: bool = False,
    ) -> None:
        sides = screen_height, screen_width
        self.observation_shape = (n_channels, *sides) if channel_first else (*sides, n_channels)
        actions = spaces.Discrete(action_dim) if discrete else spaces.Box(-1, 1, (5,))
        super().__init__(spaces.Box(0, 255, self.observation_shape, np.uint8), actions, 10)

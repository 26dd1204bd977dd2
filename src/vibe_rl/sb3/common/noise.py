"""Noise that a model adds to its actions, on the scale from -1 to 1. It comes from NumPy."""

import abc
import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from vibe_rl.options import whole_number

__all__ = [
    "ActionNoise",
    "NormalActionNoise",
    "OrnsteinUhlenbeckActionNoise",
    "VectorizedActionNoise",
]


class ActionNoise(abc.ABC):
    @abc.abstractmethod
    def __call__(self) -> np.ndarray:
        """The noise for one step."""

    def reset(self) -> None:  # noqa: B027
        """Called when an episode ends."""


class NormalActionNoise(ActionNoise):
    def __init__(self, mean: Any, sigma: Any, dtype: Any = np.float32) -> None:
        self._mu, self._sigma, self._dtype = mean, sigma, dtype  # Scripts decay `_sigma`.

    def __call__(self) -> np.ndarray:
        return np.asarray(np.random.normal(self._mu, self._sigma), self._dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mu={self._mu}, sigma={self._sigma})"


class OrnsteinUhlenbeckActionNoise(NormalActionNoise):
    """A random walk in steps of time `dt`, which is pulled towards `mean` at the rate `theta`."""

    noise_prev: Any

    def __init__(
        self,
        mean: Any,
        sigma: Any,
        theta: float = 0.15,
        dt: float = 1e-2,
        initial_noise: Any = None,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(mean, sigma, dtype)
        self._theta, self._dt, self.initial_noise = theta, dt, initial_noise
        self.reset()

    def __call__(self) -> np.ndarray:
        pull = self._theta * self._dt * (self._mu - self.noise_prev)
        kick = np.random.normal(size=np.shape(self._mu)) * self._sigma * self._dt**0.5
        self.noise_prev = self.noise_prev + pull + kick
        return np.asarray(self.noise_prev, self._dtype)

    def reset(self) -> None:
        start = np.zeros(np.shape(self._mu)) if self.initial_noise is None else self.initial_noise
        self.noise_prev = np.asarray(start)


class VectorizedActionNoise(ActionNoise):
    """A copy of `base_noise` for each environment."""

    def __init__(self, base_noise: ActionNoise, n_envs: int) -> None:
        self.n_envs = whole_number("n_envs", n_envs, 1)
        if not callable(base_noise):
            kind = ValueError if base_noise is None else TypeError
            raise kind(f"base_noise must be an ActionNoise, not {base_noise!r:.60}.")
        self.base_noise = base_noise
        self.noises = [copy.deepcopy(base_noise) for _ in range(self.n_envs)]
        self.reset()

    def __call__(self) -> np.ndarray:
        return np.array([noise() for noise in self.noises])

    def reset(self, indices: Iterable[int] | None = None) -> None:
        for index in range(self.n_envs) if indices is None else indices:
            getattr(self.noises[index], "reset", list)()  # A plain function has none.

    def __repr__(self) -> str:
        return f"VectorizedActionNoise({self.base_noise!r}, n_envs={self.n_envs})"

"""The names of types that scripts use in annotations, and the tuples that buffers give."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, SupportsFloat, TypeAlias

import gymnasium
import numpy as np

from vibe_rl.sb3.common.callbacks import BaseCallback
from vibe_rl.sb3.common.vec_env import VecEnv

__all__ = [
    "AtariResetReturn",
    "AtariStepReturn",
    "DictReplayBufferSamples",
    "DictRolloutBufferSamples",
    "GymEnv",
    "GymObs",
    "GymResetReturn",
    "GymStepReturn",
    "MaybeCallback",
    "OptimizerStateDict",
    "PolicyPredictor",
    "PyTorchObs",
    "ReplayBufferSamples",
    "RolloutBufferSamples",
    "RolloutReturn",
    "Schedule",
    "TensorDict",
    "TrainFreq",
    "TrainFrequencyUnit",
]

GymEnv: TypeAlias = gymnasium.Env | VecEnv
GymObs: TypeAlias = np.ndarray | int | dict[str, Any] | tuple
GymResetReturn: TypeAlias = tuple[GymObs, dict]
GymStepReturn: TypeAlias = tuple[GymObs, float, bool, bool, dict]
AtariResetReturn: TypeAlias = tuple[np.ndarray, dict[str, Any]]
AtariStepReturn: TypeAlias = tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]
TensorDict: TypeAlias = dict[str, Any]
PyTorchObs: TypeAlias = np.ndarray | TensorDict
OptimizerStateDict: TypeAlias = dict[str, Any]
MaybeCallback: TypeAlias = BaseCallback | list[BaseCallback] | Callable[..., Any] | None
Schedule: TypeAlias = Callable[[float], float]  # Of the share of training that remains.


class RolloutBufferSamples(NamedTuple):
    observations: Any
    actions: Any
    old_values: Any
    old_log_prob: Any
    advantages: Any
    returns: Any


class DictRolloutBufferSamples(NamedTuple):
    observations: TensorDict
    actions: Any
    old_values: Any
    old_log_prob: Any
    advantages: Any
    returns: Any


class ReplayBufferSamples(NamedTuple):
    observations: Any
    actions: Any
    next_observations: Any
    dones: Any
    rewards: Any
    discounts: Any = None  # Only where a sample spans several steps.


class DictReplayBufferSamples(NamedTuple):
    observations: TensorDict
    actions: Any
    next_observations: TensorDict
    dones: Any
    rewards: Any
    discounts: Any = None


class RolloutReturn(NamedTuple):
    episode_timesteps: int
    n_episodes: int
    continue_training: bool


class TrainFrequencyUnit(enum.Enum):
    STEP = "step"
    EPISODE = "episode"


class TrainFreq(NamedTuple):
    frequency: int
    unit: TrainFrequencyUnit


class PolicyPredictor(Protocol):
    """What `evaluate_policy` needs of a model."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]: ...

"""Stable-Baselines3's names on this library's driver. It needs neither that package nor torch."""

import importlib
from typing import Any

# Each loads on first use, so that a worker process that only steps an environment needs no JAX.
_NAMES = {
    "ppo": ("PPO",),
    "ppo_mask": ("MaskablePPO",),
    "a2c": ("A2C",),
    "dqn": ("DQN",),
    "qrdqn": ("QRDQN",),
    "sac": ("SAC",),
    "policies": ("CnnPolicy", "MlpPolicy", "MultiInputPolicy"),
    "common.callbacks": (
        *("BaseCallback", "CallbackList", "CheckpointCallback", "EvalCallback", "EventCallback"),
        *("EveryNTimesteps", "ProgressBarCallback", "StopTrainingOnMaxEpisodes"),
        *("StopTrainingOnNoModelImprovement", "StopTrainingOnRewardThreshold"),
        *("LogEveryNTimesteps", "TensorboardCallback"),
    ),
    "common.env_checker": ("check_env",),
    "common.env_util": ("make_vec_env",),
    "common.evaluation": ("evaluate_policy",),
    "common.logger": ("configure",),
    "common.maskable.callbacks": ("MaskableEvalCallback",),
    "common.monitor": ("Monitor",),
    "common.vec_env": (
        *("DummyVecEnv", "SubprocVecEnv", "VecEnv", "VecEnvWrapper", "VecFrameStack"),
        *("VecMonitor", "VecNormalize"),
    ),
    "common.wrappers": ("ActionMasker",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vibe_rl.sb3' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vibe_rl.sb3.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

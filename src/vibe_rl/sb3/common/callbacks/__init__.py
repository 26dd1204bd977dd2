"""Code that a model runs while it learns."""

from vibe_rl.sb3.common.callbacks.base import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    EventCallback,
    EveryNTimesteps,
)
from vibe_rl.sb3.common.callbacks.evaluating import EvalCallback
from vibe_rl.sb3.common.callbacks.recording import (
    CheckpointCallback,
    LogEveryNTimesteps,
    ProgressBarCallback,
    TensorboardCallback,
)
from vibe_rl.sb3.common.callbacks.stopping import (
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)

__all__ = [
    "BaseCallback",
    "CallbackList",
    "CheckpointCallback",
    "ConvertCallback",
    "EvalCallback",
    "EventCallback",
    "EveryNTimesteps",
    "LogEveryNTimesteps",
    "ProgressBarCallback",
    "StopTrainingOnMaxEpisodes",
    "StopTrainingOnNoModelImprovement",
    "StopTrainingOnRewardThreshold",
    "TensorboardCallback",
]

"""Batches of environments with Stable-Baselines3's interface, which is not Gymnasium's."""

from vibe_rl.sb3.common.vec_env.base_vec_env import (
    CloudpickleWrapper,
    VecEnv,
    VecEnvWrapper,
    is_vecenv_wrapped,
    unwrap_vec_wrapper,
)
from vibe_rl.sb3.common.vec_env.dummy_vec_env import DummyVecEnv
from vibe_rl.sb3.common.vec_env.observations import VecExtractDictObs, VecTransposeImage
from vibe_rl.sb3.common.vec_env.stacked_observations import StackedObservations
from vibe_rl.sb3.common.vec_env.subproc_vec_env import SubprocVecEnv
from vibe_rl.sb3.common.vec_env.vec_check_nan import VecCheckNan
from vibe_rl.sb3.common.vec_env.vec_frame_stack import VecFrameStack
from vibe_rl.sb3.common.vec_env.vec_monitor import VecMonitor
from vibe_rl.sb3.common.vec_env.vec_normalize import (
    VecNormalize,
    sync_envs_normalization,
    unwrap_vec_normalize,
)
from vibe_rl.sb3.common.vec_env.vec_video_recorder import VecVideoRecorder

__all__ = [
    "CloudpickleWrapper",
    "DummyVecEnv",
    "StackedObservations",
    "SubprocVecEnv",
    "VecCheckNan",
    "VecEnv",
    "VecEnvWrapper",
    "VecExtractDictObs",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "VecTransposeImage",
    "VecVideoRecorder",
    "is_vecenv_wrapped",
    "sync_envs_normalization",
    "unwrap_vec_normalize",
    "unwrap_vec_wrapper",
]

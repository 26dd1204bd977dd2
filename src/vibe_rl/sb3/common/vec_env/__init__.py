"""Batches of environments with Stable-Baselines3's interface, which is not Gymnasium's."""

from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvWrapper,
    is_vecenv_wrapped,
    unwrap_vec_wrapper,
)
from vibe_rl.sb3.common.vec_env.dummy_vec_env import DummyVecEnv
from vibe_rl.sb3.common.vec_env.subproc_vec_env import SubprocVecEnv
from vibe_rl.sb3.common.vec_env.vec_frame_stack import VecFrameStack
from vibe_rl.sb3.common.vec_env.vec_monitor import VecMonitor
from vibe_rl.sb3.common.vec_env.vec_normalize import (
    VecNormalize,
    sync_envs_normalization,
    unwrap_vec_normalize,
)

__all__ = [
    "DummyVecEnv",
    "SubprocVecEnv",
    "VecEnv",
    "VecEnvWrapper",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "is_vecenv_wrapped",
    "sync_envs_normalization",
    "unwrap_vec_normalize",
    "unwrap_vec_wrapper",
]

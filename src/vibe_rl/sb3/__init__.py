"""Stable-Baselines3's names on this library's agents. It needs neither that package nor torch."""

from vibe_rl.lazy import lazy_exports
from vibe_rl.sb3 import absent

# Scripts compare this with versions of Stable-Baselines3, so it names the one that is followed.
__version__ = "2.9.2+vibe_rl"

# Each loads on first use, so that a worker process that only steps an environment needs no JAX.
_EXPORTS = {
    "ppo": ("PPO",),
    "ppo_mask": ("MaskablePPO",),
    "a2c": ("A2C",),
    "dqn": ("DQN",),
    "qrdqn": ("QRDQN",),
    "sac": ("SAC",),
    "td3": ("TD3",),
    "ddpg": ("DDPG",),
    "tqc": ("TQC",),
    "crossq": ("CrossQ",),
    "ppo_recurrent": ("RecurrentPPO",),
    "her": ("HerReplayBuffer",),
    "policies": ("CnnPolicy", "MlpPolicy", "MultiInputPolicy"),
    "common.callbacks": (
        *("BaseCallback", "CallbackList", "CheckpointCallback", "EvalCallback", "EventCallback"),
        *("EveryNTimesteps", "ProgressBarCallback", "StopTrainingOnMaxEpisodes"),
        *("StopTrainingOnNoModelImprovement", "StopTrainingOnRewardThreshold"),
        *("LogEveryNTimesteps", "TensorboardCallback"),
    ),
    "common.env_checker": ("check_env",),
    "common.env_util": ("make_atari_env", "make_vec_env"),
    "common.evaluation": ("evaluate_policy",),
    "common.logger": ("configure",),
    "common.maskable.callbacks": ("MaskableEvalCallback",),
    "common.monitor": ("Monitor",),
    "common.utils": ("get_system_info",),
    "common.vec_env": (
        *("DummyVecEnv", "SubprocVecEnv", "VecEnv", "VecEnvWrapper", "VecFrameStack"),
        *("VecCheckNan", "VecExtractDictObs", "VecMonitor", "VecNormalize"),
        *("VecTransposeImage", "VecVideoRecorder"),
    ),
    "common.wrappers": ("ActionMasker",),
}
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
__all__ = __dir__()
absent.install()

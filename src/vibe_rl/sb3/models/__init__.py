"""The models: their arguments, their buffers, and saving and loading them."""

from vibe_rl.lazy import lazy_exports

_MODELS = (
    "A2C",
    "CrossQ",
    "DDPG",
    "DQN",
    "MaskablePPO",
    "PPO",
    "QRDQN",
    "RecurrentPPO",
    "SAC",
    "TD3",
    "TQC",
)
__getattr__, __dir__ = lazy_exports(__name__, {"algorithms": _MODELS})

"""DQN under the path that Stable-Baselines3's users know."""

from vibe_rl.sb3.models.algorithms import DQN
from vibe_rl.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["DQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]

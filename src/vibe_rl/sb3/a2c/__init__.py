"""A2C under the path that Stable-Baselines3's users know."""

from vibe_rl.sb3.models.algorithms import A2C
from vibe_rl.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["A2C", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]

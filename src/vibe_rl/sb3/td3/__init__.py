"""TD3 under the path that Stable-Baselines3's users know."""

from vibe_rl.sb3.models.algorithms import TD3
from vibe_rl.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["TD3", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]

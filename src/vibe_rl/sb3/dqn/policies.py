"""The policies are the same for every algorithm."""

from vibe_rl.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "DQNPolicy", "MlpPolicy", "MultiInputPolicy"]

DQNPolicy = MlpPolicy

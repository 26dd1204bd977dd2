"""The models' policies, and the parts of them that scripts call."""

from vibe_rl.sb3.policies.base import BasePolicy, CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["BasePolicy", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]

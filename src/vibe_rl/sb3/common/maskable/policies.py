"""The policies under sb3-contrib's names. Every one of them takes masks."""

from vibe_rl.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = [
    "MaskableActorCriticCnnPolicy",
    "MaskableActorCriticPolicy",
    "MaskableMultiInputActorCriticPolicy",
]

MaskableActorCriticPolicy = MlpPolicy
MaskableActorCriticCnnPolicy = CnnPolicy
MaskableMultiInputActorCriticPolicy = MultiInputPolicy

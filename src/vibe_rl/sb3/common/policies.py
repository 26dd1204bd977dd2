"""The long names of the policies."""

from vibe_rl.sb3.policies import BasePolicy, CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = [
    "ActorCriticCnnPolicy",
    "ActorCriticPolicy",
    "BaseModel",
    "BasePolicy",
    "MultiInputActorCriticPolicy",
]

BaseModel = BasePolicy
ActorCriticPolicy = MlpPolicy
ActorCriticCnnPolicy = CnnPolicy
MultiInputActorCriticPolicy = MultiInputPolicy

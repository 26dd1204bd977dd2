"""The long names of the policies that have an LSTM."""

from vibe_rl.sb3.policies.recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

__all__ = [
    "RecurrentActorCriticCnnPolicy",
    "RecurrentActorCriticPolicy",
    "RecurrentMultiInputActorCriticPolicy",
]

RecurrentActorCriticPolicy = MlpLstmPolicy
RecurrentActorCriticCnnPolicy = CnnLstmPolicy
RecurrentMultiInputActorCriticPolicy = MultiInputLstmPolicy

"""PPO with an LSTM, under the path that sb3-contrib's users know."""

from vibe_rl.sb3.models.algorithms import RecurrentPPO
from vibe_rl.sb3.policies.recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

__all__ = ["CnnLstmPolicy", "MlpLstmPolicy", "MultiInputLstmPolicy", "RecurrentPPO"]

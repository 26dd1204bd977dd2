"""The classes of the built-in buffers, for `isinstance` and for a model's arguments."""

from vibe_rl.sb3.marker import Marker

__all__ = [
    "BaseBuffer",
    "DictReplayBuffer",
    "DictRolloutBuffer",
    "NStepReplayBuffer",
    "ReplayBuffer",
    "RolloutBuffer",
]


class BaseBuffer(Marker):
    argument = "replay_buffer_class or rollout_buffer_class"


class ReplayBuffer(BaseBuffer):
    argument = "replay_buffer_class"
    instead = (
        "Then use model.replay_buffer. vibe_rl.algorithms.replay has buffers that stand alone."
    )


class RolloutBuffer(BaseBuffer):
    argument = "rollout_buffer_class"
    instead = "Then use model.rollout_buffer."


DictReplayBuffer = NStepReplayBuffer = ReplayBuffer
DictRolloutBuffer = RolloutBuffer

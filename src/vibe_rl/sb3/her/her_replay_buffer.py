"""Hindsight replay, as a choice of buffer."""

from vibe_rl.sb3.common.buffers import ReplayBuffer

__all__ = ["HerReplayBuffer"]


class HerReplayBuffer(ReplayBuffer):
    """Its `replay_buffer_kwargs` are `n_sampled_goal` and `goal_selection_strategy`."""

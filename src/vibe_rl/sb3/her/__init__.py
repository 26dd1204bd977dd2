"""Hindsight replay under the path that Stable-Baselines3's users know."""

from vibe_rl.sb3.her.goal_selection_strategy import GoalSelectionStrategy
from vibe_rl.sb3.her.her_replay_buffer import HerReplayBuffer

__all__ = ["GoalSelectionStrategy", "HerReplayBuffer"]

"""Replay buffers, and the protocol that one of your own keeps."""

from vibe_rl.algorithms.replay.base import Replay, ReplayWrapper
from vibe_rl.algorithms.replay.frames import FrameReplay
from vibe_rl.algorithms.replay.hindsight import HindsightReplay
from vibe_rl.algorithms.replay.prioritized import PrioritizedReplay
from vibe_rl.algorithms.replay.ring import RingReplay

__all__ = [
    "FrameReplay",
    "HindsightReplay",
    "PrioritizedReplay",
    "Replay",
    "ReplayWrapper",
    "RingReplay",
]

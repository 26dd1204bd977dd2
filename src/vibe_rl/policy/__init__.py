"""Trained policies, and the files that hold them."""

from vibe_rl.policy.file import load_policy
from vibe_rl.policy.policy import Policy

__all__ = ["Policy", "load_policy"]

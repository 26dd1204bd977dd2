"""Trained policies, and the files that hold them."""

from vibe_rl.policy.policy import Policy, load_policy

__all__ = ["Policy", "load_policy"]

"""The base of PPO and A2C, for annotations and `isinstance`."""

from vibe_rl.sb3.models.rollouts import RolloutModel

__all__ = ["OnPolicyAlgorithm"]

OnPolicyAlgorithm = RolloutModel

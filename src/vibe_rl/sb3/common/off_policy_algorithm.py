"""The base of the models with replay, for annotations and `isinstance`."""

from vibe_rl.sb3.models.replay import ReplayModel

__all__ = ["OffPolicyAlgorithm"]

OffPolicyAlgorithm = ReplayModel

"""The base of the models, for annotations and `isinstance`."""

from vibe_rl.sb3.models.base import Model

__all__ = ["BaseAlgorithm"]

BaseAlgorithm = Model

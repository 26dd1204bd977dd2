"""TensorFlow's RMSprop, as a choice of optimiser."""

from vibe_rl.sb3.marker import Marker

__all__ = ["RMSpropTFLike"]


class RMSpropTFLike(Marker):
    argument = "optimizer_class in policy_kwargs"

"""The built-in extractors, as names for `features_extractor_class`. They are no torch modules."""

from typing import Any

from vibe_rl.errors import UsageError

__all__ = ["CombinedExtractor", "FlattenExtractor", "NatureCNN"]


class _Name:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UsageError(
            f"{type(self).__name__} cannot be built here, where networks are JAX's. Pass the class "
            "as features_extractor_class, or write an Equinox encoder: see docs/extending.md."
        )


class FlattenExtractor(_Name):
    """Reads any observation as one vector."""


class NatureCNN(_Name):
    """The three convolutions of Mnih et al. 2015."""


class CombinedExtractor(_Name):
    """`NatureCNN` for each image in a Dict, beside its other entries as one vector."""

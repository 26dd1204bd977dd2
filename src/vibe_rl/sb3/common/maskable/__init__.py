"""The module paths of sb3-contrib's action masking. Masks apply everywhere without them."""

__all__: list[str] = []

"""Saving and restoring pytrees. JAX and Orbax are imported on first use."""

from vibe_rl.checkpoint.layout import list_steps

__all__ = ["list_steps"]

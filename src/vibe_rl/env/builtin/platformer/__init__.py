"""A momentum platformer in pure JAX. `docs/platformer.md` has its rules."""

from vibe_rl.env.builtin.platformer.game import Endless, Hillside, Pipeworks

__all__ = ["Endless", "Hillside", "Pipeworks"]

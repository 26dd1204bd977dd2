"""Routing, modulation and spectrum assignment in an elastic optical network."""

from vibe_rl.env.builtin.optical.environment import Cost239, Cost266, Jpn48, Nsfnet, Usnet

__all__ = ["Cost239", "Cost266", "Jpn48", "Nsfnet", "Usnet"]

"""Routing, modulation and spectrum assignment in an elastic optical network."""

from vibe_rl.env.builtin.optical.environment import Cost239, Cost266, Nsfnet

__all__ = ["Cost239", "Cost266", "Nsfnet"]

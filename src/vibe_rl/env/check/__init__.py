"""Plays an environment at random, and reports where it breaks its contract."""

from vibe_rl.env.check.checker import DEFAULT_SECONDS, DEFAULT_STEPS, check_env
from vibe_rl.env.check.report import Report

__all__ = ["DEFAULT_SECONDS", "DEFAULT_STEPS", "Report", "check_env"]

"""Presets, and configs from the command line."""

from vibe_rl.configs.flags import cli
from vibe_rl.configs.presets import PRESETS
from vibe_rl.configs.train_config import TrainConfig

__all__ = ["PRESETS", "TrainConfig", "cli"]

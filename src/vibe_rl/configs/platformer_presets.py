"""Presets for the platformer."""

from vibe_rl.configs.train_config import TrainConfig

PLATFORMER: dict[str, tuple[str, TrainConfig]] = {}

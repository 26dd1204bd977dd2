"""Presets for the optical networks."""

from vibe_rl.configs.train_config import TrainConfig

OPTICAL: dict[str, tuple[str, TrainConfig]] = {}

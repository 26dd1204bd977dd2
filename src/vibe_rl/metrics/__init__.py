"""The metrics log of a run, its mirrors in TensorBoard and Weights & Biases, and console output."""

from vibe_rl.metrics.console import log_step_progress, setup_logging
from vibe_rl.metrics.jsonl import read_metrics
from vibe_rl.metrics.jsonl import truncate_metrics as truncate_metrics  # Not public.
from vibe_rl.metrics.logger import Backend, MetricsLogger
from vibe_rl.metrics.tensorboard import TensorBoardBackend
from vibe_rl.metrics.wandb import WandbBackend, resume_wandb

__all__ = [
    "Backend",
    "MetricsLogger",
    "TensorBoardBackend",
    "WandbBackend",
    "log_step_progress",
    "read_metrics",
    "resume_wandb",
    "setup_logging",
]

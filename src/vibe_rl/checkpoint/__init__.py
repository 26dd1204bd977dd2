"""Saving and restoring pytrees. JAX and Orbax are imported on first use."""

from vibe_rl.checkpoint.eqx import load_eqx, save_eqx
from vibe_rl.checkpoint.layout import list_steps as list_steps  # Not public.
from vibe_rl.checkpoint.manager import CheckpointManager, initialize_checkpoint_dir
from vibe_rl.checkpoint.manifest import DamagedCheckpointError
from vibe_rl.checkpoint.one_shot import load_checkpoint, load_metadata, save_checkpoint

__all__ = [
    "CheckpointManager",
    "DamagedCheckpointError",
    "initialize_checkpoint_dir",
    "load_checkpoint",
    "load_eqx",
    "load_metadata",
    "save_checkpoint",
    "save_eqx",
]

"""Environments: the JAX contract, the built-in ones, and look-up by id.

Importing this package does not import JAX, so that a worker process that only steps a Gymnasium
environment starts quickly.
"""

from vibe_rl.env.base import Environment
from vibe_rl.env.file_options import read_file
from vibe_rl.env.registry import make, register
from vibe_rl.env.wrappers import AutoResetWrapper

__all__ = ["AutoResetWrapper", "Environment", "make", "read_file", "register"]

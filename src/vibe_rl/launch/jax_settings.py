"""Process-wide JAX settings, which suit a command but are not a library's to change."""

import os
import sys

from vibe_rl.accel.dispatch import dispatch_inline
from vibe_rl.launch.compile_cache import keep_compiled_code


def apply_jax_settings() -> None:
    """Import JAX with a command's settings. A variable that the user has set stays as it is."""
    if "jax" not in sys.modules:  # Otherwise another program has called us, in its own process.
        keep_compiled_code()
        dispatch_inline()


def share_accelerator() -> None:
    """Leave a GPU's memory to workers. JAX takes most of it when it first uses the device."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

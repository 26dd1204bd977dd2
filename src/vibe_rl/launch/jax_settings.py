"""Process-wide JAX settings, which suit a command but are not a library's to change."""

import contextlib
import os
import sys
from pathlib import Path

from vibe_rl.accel.dispatch import dispatch_inline


def apply_jax_settings() -> None:
    """Import JAX with a command's settings. A variable that the user has set stays as it is."""
    if "jax" not in sys.modules:  # Otherwise another program has called us, in its own process.
        _keep_compiled_code()
        dispatch_inline()


def _keep_compiled_code() -> None:
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # With no writable home, go without.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vibe_rl" / "jax"
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(cache, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**29))


def share_accelerator() -> None:
    """Leave a GPU's memory to workers. JAX takes most of it when it first uses the device."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

"""Keeps Python's garbage collector off the objects that a command's imports create."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator

from vibe_rl.env.user_modules import foreign_modules


@contextlib.contextmanager
def starting_up() -> Iterator[None]:
    """They are many and live until the exit, so scanning them again and again finds nothing."""
    if "jax" in sys.modules or not gc.isenabled():  # Another program has called us.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_before_exit)


def _before_exit() -> None:
    """Frozen objects are never finalised, so a file that the user left open would lose its end."""
    if foreign_modules:
        gc.unfreeze()
    else:
        gc.freeze()

"""Keeps environments that use the process's own generators from disturbing each other."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Undo whatever is seeded or drawn meanwhile, in NumPy's, Python's and torch's generators."""
    with contextlib.ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        stack.callback(random.setstate, random.getstate())
        if hasattr(torch := sys.modules.get("torch"), "get_rng_state"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())  # type: ignore[union-attr]
        yield

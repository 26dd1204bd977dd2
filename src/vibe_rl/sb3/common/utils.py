"""Seeding and schedules, under the module name that Stable-Baselines3 gives them."""

import random
from collections.abc import Callable

import numpy as np

__all__ = ["LinearSchedule", "get_linear_fn", "set_random_seed"]


def set_random_seed(seed: int, using_cuda: bool = False) -> None:
    """Seed Python's and NumPy's global generators, which environments often draw from."""
    random.seed(int(seed))
    np.random.seed(seed)


def get_linear_fn(start: float, end: float, end_fraction: float) -> Callable[[float], float]:
    """A schedule that goes from `start` to `end` in the first `end_fraction` of training."""

    def schedule(progress_remaining: float) -> float:
        done = 1 - progress_remaining
        return end if done >= end_fraction else start + (end - start) * done / end_fraction

    return schedule


LinearSchedule = get_linear_fn

"""An optical network's blocking probability under baselines and trained policies."""

from vibe_rl.blocking.capacity import Capacity, find_load
from vibe_rl.blocking.figure import plot_blocking
from vibe_rl.blocking.measurement import Blocking, measure_blocking

__all__ = ["Blocking", "Capacity", "find_load", "measure_blocking", "plot_blocking"]

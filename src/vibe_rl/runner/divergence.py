"""Finds the first NaN or infinity in a chunk, and names its source."""

import jax
import numpy as np

from vibe_rl.runner.report import Fault, Report
from vibe_rl.types import PyTree

_DIVERGED = "Try a lower learning rate, or normalise observations and rewards."
_SOURCES = {
    Fault.OBSERVATION: "an observation. Check the environment.",
    Fault.REWARD: "a reward. Check the environment.",
    Fault.ACTION: f"an action, after the loss diverged. {_DIVERGED}",
}


def first_non_finite(
    report: Report, policy: PyTree, count: int, batch: int
) -> tuple[int, str] | None:
    """The step within the chunk of the earliest NaN or infinity, and its source in words."""
    found = []
    if report.fault is not None:
        found.append((report.fault[0], _SOURCES[report.fault[1]]))
    for name in sorted(report.metrics, key=lambda name: "loss" not in name):
        if len(bad := np.flatnonzero(~np.isfinite(report.metrics[name]))):
            found.append(((int(bad[0]) + 1) * batch, f"the loss ({name}). {_DIVERGED}"))
    if not all(np.isfinite(np.asarray(x)).all() for x in jax.tree.leaves(policy)):
        found.append((count * batch, f"the weights, after the loss diverged. {_DIVERGED}"))
    return min(found, key=lambda item: item[0], default=None)

"""Replays recorded actions, to see whether the seed decides what happens."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vibe_rl.env.check.player import Masks
from vibe_rl.env.check.report import Report, shown
from vibe_rl.env.check.subject import Outcome, Subject
from vibe_rl.env.check.values import as_numbers, check_flags, indexed

SEED = 0
# One other seed could match by chance, where an environment has only a few ways to start.
_OTHER_SEEDS, _OTHER_SEED_STEPS = (1, 2, 3, 4, 5), 200
_LARGEST_KEPT = 256


class Moment(NamedTuple):
    """One call of `reset` or `step`, and what came of it."""

    place: str
    action: Any  # None for a reset.
    values: dict[str, Any]


def snapshot(outcome: Outcome, mask: np.ndarray | None) -> dict[str, Any]:
    """Copies of what an agent would see. `info` is left out, as it may hold timings."""
    named = {**outcome._asdict(), "info": None, "the action mask": mask}
    return dict(pair for name, value in named.items() for pair in _copies(name, value))


def check_seeds(subject: Subject, moments: Sequence[Moment], report: Report) -> None:
    if difference := _replay(subject, moments, SEED, report):
        message = f"The same seed and actions gave another result: {difference}."
        report.error("same seed", f"{message} {subject.seed_fix}")
        return
    start = moments[:_OTHER_SEED_STEPS]
    if not any(_replay(subject, start, seed, report) for seed in _OTHER_SEEDS):
        report.place = ""
        report.add(
            "note",
            "other seeds",
            "Different seeds gave the same results. That is fine if the environment is "
            "deterministic; otherwise it ignores its seed.",
        )


def _replay(subject: Subject, moments: Sequence[Moment], seed: int, report: Report) -> str | None:
    """Stops at the first difference, after which the recorded actions may be masked ones."""
    masks = Masks(subject, report)
    for index, moment in enumerate(moments):
        report.place = moment.place
        is_reset = moment.action is None
        if is_reset:
            outcome = subject.reset(seed if index == 0 else None)
        else:
            outcome = subject.step(copy.deepcopy(moment.action))
        ended = any(check_flags(report, outcome))
        mask = None if ended else masks.read(outcome, after_reset=is_reset)
        if difference := _difference(moment.values, snapshot(outcome, mask)):
            return difference
    return None


def _copies(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _copies(f"{name}[{key!r}]", part)
    elif isinstance(value, str):
        yield name, value
    elif (array := as_numbers(value)) is not None:
        # Thousands of images would not fit in memory.
        small = array.size <= _LARGEST_KEPT
        yield name, array.copy() if small else hashlib.sha256(array.tobytes()).digest()


def _difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    for name in {**first, **second}:
        old, new = first.get(name), second.get(name)
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape == new.shape:
            differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
            if differs.any():
                entry, index = indexed(name, differs)
                return f"{entry} was {old[index]!s} and then {new[index]!s}"
        elif isinstance(old, bytes) or isinstance(new, bytes):
            if type(old) is not type(new) or old != new:
                return f"{name} differs"
        elif not (isinstance(old, str) and isinstance(new, str) and old == new):
            return f"{name} was {shown(old)} and then {shown(new)}"
    return None

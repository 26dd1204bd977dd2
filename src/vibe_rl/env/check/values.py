"""Checks the observations, rewards and flags that an environment returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.env.check.report import Report, described, shown
from vibe_rl.env.check.subject import Outcome
from vibe_rl.spaces.layout import ARRAY_SPACES


def as_numbers(value: Any) -> np.ndarray | None:
    """`value` as an array of real numbers, or None if it is anything else."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    return array if np.can_cast(array.dtype, np.longdouble) else None


def indexed(name: str, where: np.ndarray) -> tuple[str, tuple[int, ...]]:
    """The name and the index of the first entry at which `where` is true."""
    index = tuple(np.argwhere(where)[0].tolist())
    return (f"{name}{list(index)}" if index else name), index


def check_observation(report: Report, value: Any, space: Any, name: str = "obs") -> None:
    """Unlike `space.contains`, this says which part is wrong, and how."""
    if isinstance(space, spaces.Dict):
        _check_dict(report, value, space, name)
    elif isinstance(space, spaces.Tuple):
        is_sequence = isinstance(value, tuple | list) or np.ndim(as_numbers(value)) > 0  # type: ignore[arg-type]
        if not is_sequence or len(value) != len(space):
            report.error(
                (name, "type"),
                f"{name} is {described(value)}, but its space is a Tuple of {len(space)}. "
                "Return a tuple with one value for each part.",
            )
            return
        for index, part in enumerate(space):
            check_observation(report, value[index], part, f"{name}[{index}]")
    elif isinstance(space, ARRAY_SPACES):
        _check_array(report, value, space, name)
    elif isinstance(space, spaces.Space) and not space.contains(value):
        report.error((name, "type"), f"{name} is {shown(value)}. Return a member of {space}.")


def check_reward(report: Report, reward: Any) -> None:
    number = as_numbers(reward)
    if number is None or number.shape:
        report.error("reward", f"The reward is {described(reward)}. Return a single number.")
    if number is not None and not np.isfinite(number).all():
        report.error("reward finite", f"The reward is {shown(number)}. Return a finite number.")


def check_flags(report: Report, outcome: Outcome) -> list[bool]:
    """Check `terminated` and `truncated`, and return what they most likely mean."""
    return [_flag(report, getattr(outcome, name), name) for name in ("terminated", "truncated")]


def _flag(report: Report, flag: Any, name: str) -> bool:
    number = as_numbers(flag)
    if number is None or number.shape or number.dtype != bool:
        report.error(name, f"{name} is {described(flag)}. Return a single bool.")
    return number is not None and bool(number.any())


def _check_dict(report: Report, value: Any, space: spaces.Dict, name: str) -> None:
    if not isinstance(value, Mapping):
        report.error(
            (name, "type"),
            f"{name} is {described(value)}, but its space is a Dict. "
            f"Return a dict with the keys {list(space)}.",
        )
        return
    for key, part in space.items():
        inner = f"{name}[{key!r}]"
        if key in value:
            check_observation(report, value[key], part, inner)
        else:
            fix = "Return it every time, or take it out of the space."
            report.error((inner, "missing"), f"{inner} is missing. {fix}")
    for key in value:
        if key not in space.spaces:
            inner, fix = f"{name}[{key!r}]", "Add it to the space, or move it to info."
            report.error((inner, "extra"), f"{inner} is not in the observation space. {fix}")


def _check_array(report: Report, value: Any, space: Any, name: str) -> None:
    array = as_numbers(value)
    if array is None:
        fix = f"Return a member of {space}."
        report.error((name, "type"), f"{name} is {described(value)}, not an array. {fix}")
        return
    if not _dtype_fits(value, array, space):
        report.error(
            (name, "dtype"),
            f"{name} has dtype {array.dtype}, but its space has {space.dtype}. "
            "Convert it, or change the space.",
        )
    finite = np.isfinite(array)
    if not finite.all():
        entry, index = indexed(name, ~finite)
        report.error((name, "finite"), f"{entry} is {array[index]}. Return finite numbers.")
    if array.shape != space.shape:
        report.error(
            (name, "shape"),
            f"{name} has shape {array.shape}, but its space has {space.shape}. Make the two agree.",
        )
        return
    low, high = _bounds(space)
    # A float64 that rounds to a float32 bound has the wrong dtype at most.
    with np.errstate(over="ignore"):
        compared = array.astype(space.dtype) if space.dtype.kind == "f" else array
    outside = finite & ((compared < low) | (compared > high))
    if outside.any():
        entry, index = indexed(name, outside)
        report.error(
            (name, "bounds"),
            f"{entry} is {array[index]!s}, outside its space's range of {low[index]!s} to "
            f"{high[index]!s}. Widen the space, or keep the value inside it.",
        )


def _dtype_fits(value: Any, array: np.ndarray, space: Any) -> bool:
    if isinstance(space, spaces.MultiBinary):
        return array.dtype.kind != "f" or bool((array == array.round()).all())
    if isinstance(space, spaces.Box) and hasattr(value, "dtype"):
        return np.can_cast(array.dtype, space.dtype)
    # Python's numbers have no width, and that of an index does not matter.
    return array.dtype.kind != "f" or space.dtype.kind == "f"


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.asarray(space.start), np.asarray(space.start + (count - 1))

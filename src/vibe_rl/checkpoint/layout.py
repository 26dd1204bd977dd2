"""The names in a checkpoint directory, and which checkpoints stay.

step_100/        a checkpoint; it appears and disappears by one rename, so it is always whole
step_100/keep    if present, the checkpoint is never pruned
best             a relative link to the best checkpoint
best_step.txt    the same step as text, for copies and file systems that lose links
damaged_step_90  a checkpoint that was set aside
.unfinished-*    work in progress, or what a killed process left of it
"""

import itertools
import logging
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from vibe_rl.errors import StorageError, UsageError

__all__ = ["list_steps"]

MANIFEST = "checkpoint.json"
KEEP = "keep"

_BEST = "best"
_BEST_RECORD = "best_step.txt"
_SCRATCH = ".unfinished-"
_STEP = re.compile(r"step_(0|[1-9][0-9]*)")
_SET_ASIDE = re.compile(r"damaged_step_[0-9]+(\.[0-9]+)?")

_log = logging.getLogger("vibe_rl")


def whole_number(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an `int`. NumPy and JAX scalars count too."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < minimum:
        raise UsageError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")
    return int(number)


def step_path(directory: Path, step: int) -> Path:
    return directory / f"step_{whole_number('step', step, 0)}"


def list_steps(directory: str | os.PathLike[str]) -> list[int]:
    """Return the steps whose checkpoints were written to the end, in rising order.

    Nothing is created, and no checkpoint is opened: later damage shows when one is read.
    """
    return sorted(
        int(match[1])
        for path in entries(Path(directory))
        if (match := _STEP.fullmatch(path.name)) and entries(path)
    )


def no_such_step(directory: Path, step: int) -> UsageError:
    steps = ", ".join(map(str, list_steps(directory)[-10:]))
    hint = f"The latest steps there are {steps}." if steps else "It holds no checkpoints."
    return UsageError(f"{directory} has no checkpoint for step {step}. {hint}")


def best_step(directory: Path) -> int | None:
    """Return the step marked as best, if its checkpoint is still there."""
    names = []
    with suppress(OSError):
        names.append((directory / _BEST).readlink().name)
    with suppress(OSError, ValueError), (directory / _BEST_RECORD).open("rb") as record:
        names.append(f"step_{int(record.read(64))}")
    for name in names:
        if (match := _STEP.fullmatch(name)) and entries(directory / name):
            return int(match[1])
    return None


def mark_best(directory: Path, step: int) -> None:
    target, link = step_path(directory, step), directory / _BEST
    if not entries(target):
        raise no_such_step(directory, step)
    with writing(link):
        replace_file(directory / _BEST_RECORD, f"{int(step)}\n".encode())
        if _is_copied_link(link):
            delete(link)
        fresh = scratch_path(directory)
        try:
            fresh.symlink_to(target.name, target_is_directory=True)
            fresh.replace(link)
        except OSError as error:
            erase(fresh)
            _log.warning("Could not link %s (%s); see %s.", link, error.strerror, _BEST_RECORD)


def unmark_best(directory: Path) -> None:
    link = directory / _BEST
    with writing(link):
        if link.is_symlink() or _is_copied_link(link):
            delete(link)
        (directory / _BEST_RECORD).unlink(missing_ok=True)


def expired(directory: Path, keep: int, protected: Collection[int] = ()) -> list[Path]:
    """Return the checkpoints that are not recent, best, permanent or `protected`."""
    steps = list_steps(directory)
    spared = {*steps[max(0, len(steps) - keep) :], *protected, best_step(directory)}
    paths = (step_path(directory, step) for step in steps if step not in spared)
    return [path for path in paths if not (path / KEEP).exists()]


def set_aside(directory: Path, step: int) -> Path:
    source = step_path(directory, step)
    if not source.exists():
        raise no_such_step(directory, step)
    names = (f"damaged_{source.name}" + (f".{n}" if n else "") for n in itertools.count())
    target = next(directory / name for name in names if not (directory / name).exists())
    with writing(target):
        # Left in place, the mark would pass to whatever is next written at this step.
        if best_step(directory) == step:
            unmark_best(directory)
        source.rename(target)
    return target


def clear(directory: Path) -> None:
    """Delete every checkpoint, those set aside too, and leave other files alone."""
    for path in entries(directory):
        names = [entry.name for entry in entries(path)] if _STEP.fullmatch(path.name) else []
        if names and not any(name == MANIFEST or name.startswith("arrays-") for name in names):
            raise UsageError(
                f"{path} is not a checkpoint that vibe-rl wrote. Move it, or delete it."
            )
    with writing(directory):
        if directory.is_dir():
            unmark_best(directory)
        for path in entries(directory):
            if path.is_dir() and (_STEP.fullmatch(path.name) or _SET_ASIDE.fullmatch(path.name)):
                delete(path)
        sweep(directory)


def sweep(directory: Path) -> None:
    """Delete what interrupted writes and deletions left."""
    for path in entries(directory):
        if path.name.startswith(_SCRATCH):
            erase(path)


def scratch_path(directory: Path) -> Path:
    return directory / f"{_SCRATCH}{secrets.token_hex(6)}"


def retire(path: Path) -> Path:
    """Take `path` out of the listing in one move, so that erasing it can be interrupted."""
    with writing(path):
        return path.rename(scratch_path(path.parent))


def delete(path: Path) -> None:
    erase(retire(path))


def erase(path: Path) -> None:
    """Remove scratch. What cannot go now is tried again by the next sweep."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def replace_file(path: Path, data: bytes) -> None:
    """Write through a scratch name, so that a sweep finds what a kill leaves."""
    fresh = scratch_path(path.parent)
    try:
        with fresh.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(path)
    finally:
        erase(fresh)


def entries(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"Cannot read {directory}: {error.strerror or error}.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure of the operating system as a `StorageError` about `path`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"Could not write {path}: {error.strerror or error}.") from error


def _is_copied_link(link: Path) -> bool:
    """Whether a copy made `best` a real directory, as opposed to a user's folder of that name."""
    return not link.is_symlink() and (link / MANIFEST).exists()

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
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vibe_rl.errors import UsageError
from vibe_rl.files import writing
from vibe_rl.options import whole_number

MANIFEST = "checkpoint.json"
KEEP = "keep"

_BEST = "best"
_BEST_RECORD = "best_step.txt"
_SCRATCH = ".unfinished-"
_STEP = re.compile(r"step_(0|[1-9][0-9]*)")
_SET_ASIDE = re.compile(r"damaged_step_[0-9]+(\.[0-9]+)?")

_log = logging.getLogger("vibe_rl")


def step_path(directory: Path, step: int) -> Path:
    return directory / f"step_{whole_number('step', step, 0)}"


def list_steps(directory: str | os.PathLike[str]) -> list[int]:
    """Return the steps whose checkpoints were written to the end, in rising order.

    Nothing is created, and no checkpoint is opened: later damage shows when one is read.
    """
    return [step for step in _named_steps(Path(directory)) if has_step(Path(directory), step)]


def has_step(directory: Path, step: int) -> bool:
    return bool(_names(step_path(directory, step)))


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
    if not has_step(directory, step):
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
    # This follows every save, and thousands may be kept, so it looks into few of them.
    steps = _named_steps(directory)
    if len(steps) <= keep:
        return []
    recent = itertools.islice((step for step in reversed(steps) if has_step(directory, step)), keep)
    spared = {*recent, *protected, best_step(directory)}
    return [
        step_path(directory, step)
        for step in steps
        if step not in spared
        and not os.access(f"{directory}/step_{step}/{KEEP}", os.F_OK)
        and has_step(directory, step)
    ]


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


def own_entries(directory: Path) -> list[Path]:
    """The mark of the best, and then the checkpoints. Refuses a step that something else wrote."""
    link, record = directory / _BEST, directory / _BEST_RECORD
    found = [link] * (link.is_symlink() or _is_copied_link(link)) + [record] * record.is_file()
    for path in entries(directory):
        names = [entry.name for entry in entries(path)] if _STEP.fullmatch(path.name) else []
        if names and not any(name == MANIFEST or name.startswith("arrays-") for name in names):
            raise UsageError(
                f"{path} is not a checkpoint that vibe-rl wrote. Move it, or delete it."
            )
        if path.is_dir() and (_STEP.fullmatch(path.name) or _SET_ASIDE.fullmatch(path.name)):
            found.append(path)
    return found


def clear(directory: Path) -> None:
    """Delete every checkpoint, those set aside too, and leave other files alone."""
    for path in own_entries(directory):
        delete(path)
    for path in leftovers(directory):
        erase(path)


def leftovers(directory: Path) -> list[Path]:
    """Return what interrupted writes and deletions left."""
    return [directory / name for name in _names(directory) if name.startswith(_SCRATCH)]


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
    return [directory / name for name in _names(directory)]


def _names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)  # noqa: PTH208 - A Path for each costs more than the listing.
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"Cannot read {directory}: {error.strerror or error}.") from None


def _named_steps(directory: Path) -> list[int]:
    return sorted(int(match[1]) for match in map(_STEP.fullmatch, _names(directory)) if match)


def _is_copied_link(link: Path) -> bool:
    """Whether a copy made `best` a real directory, as opposed to a user's folder of that name."""
    return not link.is_symlink() and (link / MANIFEST).exists()

"""The helpers for saving that involve no pickle."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

from vibe_rl.errors import UsageError

__all__ = [
    "is_json_serializable",
    "open_path",
    "open_path_pathlib",
    "open_path_str",
    "recursive_getattr",
    "recursive_setattr",
]

_MODES = {"r": "rb", "read": "rb", "w": "wb", "write": "wb"}


def recursive_getattr(obj: Any, attr: str, *default: Any) -> Any:
    """`getattr` along a dotted name."""
    for name in attr.split("."):
        obj = getattr(obj, name, *default)
    return obj


def recursive_setattr(obj: Any, attr: str, val: Any) -> None:
    *owners, last = attr.split(".")
    for name in owners:
        obj = getattr(obj, name)
    setattr(obj, last, val)


def is_json_serializable(item: Any) -> bool:
    try:
        json.dumps(item)
    except (TypeError, ValueError):
        return False
    return True


def open_path(path: Any, mode: str, verbose: int = 0, suffix: str | None = None) -> Any:
    """A binary file to read or write, from a path or from a file that is open already.

    A path gets `suffix` if it is to be written and has none, or is to be read and does not exist.
    With a `verbose` of 2, a warning tells of such a second try, and of a file that is replaced.
    """
    if (how := _MODES.get(str(mode).lower())) is None:
        raise UsageError(f'mode must be "r" or "w", not {mode!r}.')
    if not isinstance(path, str | os.PathLike):
        able = getattr(path, "readable" if how == "rb" else "writable", None)
        if able is None or path.closed or not able():
            raise UsageError(f"{path!r:.80} is no path, and no file that is open in mode {mode!r}.")
        return path
    file = Path(path)
    if how == "rb" and suffix and not file.is_file():
        file = Path(f"{file}.{suffix}")
        if verbose >= 2:
            warnings.warn(f"There is no file {path}, so {file} is tried.", stacklevel=2)
    elif how == "wb":
        file = Path(f"{file}.{suffix}") if suffix and not file.suffix else file
        file.parent.mkdir(parents=True, exist_ok=True)
        if verbose >= 2 and file.is_file():
            warnings.warn(f"{file} is replaced.", stacklevel=2)
    return file.open(how)


open_path_pathlib = open_path_str = open_path

"""The compilation cache of the commands: where it is, and mending an entry that is damaged."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def keep_compiled_code() -> None:
    """Call this before JAX is imported. A variable that the user has set stays as it is."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):  # With no writable home, go without.
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            cache = home / "vibe_rl" / "jax"
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(cache, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
                os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**29))
    if directory := os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        _heal_on_warning(Path(directory))


def _heal_on_warning(cache: Path) -> None:
    """A kill or a full disk leaves part of an entry, which JAX warns of but never writes again."""
    show = warnings.showwarning

    def heal(message: Warning | str, *args: Any, **options: Any) -> None:
        failure = _FAILURE.match(str(message))
        if failure is None or not _removed(cache, *failure.groups()):
            show(message, *args, **options)

    warnings.showwarning = heal


def _removed(cache: Path, action: str, program: str) -> bool:
    removed = False
    with contextlib.suppress(OSError):
        for entry in cache.glob("*-cache"):
            used = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
            if action == "reading":  # JAX names only the program, and compiles it next.
                damaged = entry.name.startswith(f"{program}-")
            else:  # With a limit of size, one entry without its time stops every write.
                damaged = "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ and not used.exists()
            if damaged:
                entry.unlink(missing_ok=True)
                used.unlink(missing_ok=True)
                removed = True
    return removed

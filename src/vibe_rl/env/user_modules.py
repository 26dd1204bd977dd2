"""Imports a module that the user names, as in `module:Id` or `--import module`."""

import contextlib
import importlib
import importlib.machinery
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from vibe_rl.errors import ProcessError, UsageError

foreign_modules: set[str] = set()
"""Those that have been asked for, apart from Gymnasium's and ours."""


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """What it prints must not mix with the result, and its `sys.exit(0)` is no success."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SystemExit as stop:
        error = ProcessError(f"The environment or another module called sys.exit({stop.code!r}).")
        for note in getattr(stop, "__notes__", ()):
            error.add_note(note)
        raise error from stop


def search_in(directory: str) -> None:
    """Let imports find modules in `directory`, from now on.

    It stays on the path because an environment may import its neighbours later. It goes last so
    that a stray file there cannot replace a library that has yet to be imported.
    """
    if directory not in sys.path:
        sys.path.append(directory)


def import_user_module(module: str, label: str) -> ModuleType:
    """Import `module`, which is installed or in the current directory.

    `label` is what the user wrote, and starts each error message.
    Only the absence of the module itself is a `UsageError`. What its code raises passes through.
    """
    if not all(module.split(".")) or "/" in module or "\\" in module:
        raise UsageError(f"{label} must name a module, not a path: envs/maze.py is envs.maze.")
    if module.partition(".")[0] not in ("gymnasium", "vibe_rl"):
        foreign_modules.add(module)
    # The file may be newer than Python's listing of its directory.
    importlib.invalidate_caches()
    directory = str(Path.cwd())
    if importlib.machinery.PathFinder.find_spec(module.partition(".")[0], [directory]):
        search_in(directory)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        if module.endswith(".py"):
            fix = "Leave out the .py."
        else:
            fix = "Install it, or run from the directory that holds it."
        raise UsageError(
            f"{label} needs the module {module!r}, which is neither installed "
            f"nor in {directory}. {fix}"
        ) from None

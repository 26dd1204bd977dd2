"""Logging, `--import`, the standard streams, and the exit status for each error."""

import os
import signal
import sys
from collections.abc import Callable, Sequence

from vibe_rl.env.user_modules import import_user_module, users_code
from vibe_rl.errors import Interrupted, NonFiniteError, ProcessError, StorageError, UsageError
from vibe_rl.launch.jax_settings import apply_jax_settings
from vibe_rl.metrics import setup_logging
from vibe_rl.streams import protect_streams
from vibe_rl.text import printable_lines

_CLOSED_PIPE = 141  # 128 + SIGPIPE, which Windows has no name for.


def prepare(modules: Sequence[str], *, computes: bool = True) -> None:
    setup_logging()
    if computes:
        apply_jax_settings()
    with users_code():
        for module in modules:
            import_user_module(module, f"--import {module}")


def status_of(
    action: Callable[[], int | None], *, alone: bool = False, leaves_files: bool = False
) -> int:
    """`alone` says that the process is this program's, and will end when it does.

    A program that `leaves_files` has succeeded even if nobody read what it printed.
    """
    redirected = sys.stdout is not sys.__stdout__
    if redirected or not alone:
        return _status_of(action)
    sink = protect_streams(divert=True)
    status = _status_of(action)
    sys.stdout.flush()
    sys.stdout = sys.stderr  # For what the user's code prints as Python exits.
    if sink.error is None or status:
        return status
    if isinstance(sink.error, BrokenPipeError):
        return 0 if leaves_files else _CLOSED_PIPE
    print(f"error: Could not print the result: {sink.error.strerror}.", file=sys.stderr)
    return 0 if leaves_files else 1


def _status_of(action: Callable[[], int | None]) -> int:
    try:
        status = action()
        sys.stdout.flush()
    except (UsageError, StorageError, NonFiniteError, ProcessError) as error:
        # JAX adds a note about its traceback, which is not shown here.
        notes = (x for x in getattr(error, "__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in x)
        lines = map(printable_lines, (f"error: {error}", *notes))
        print(*lines, sep="\n", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt as stop:
        print("Interrupted.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        if not _reader_left():  # Then the pipe belongs to the user's environment.
            raise
        return _CLOSED_PIPE
    return status or 0


def split_imports(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The command's own arguments, and the modules that `--import` names."""
    args, modules = [], []
    words = iter(argv)
    for word in words:
        flag, equals, module = word.partition("=")
        if flag != "--import":
            args.append(word)
            continue
        module = module if equals else next(words, "")
        if not module or module.startswith("-"):
            raise UsageError("--import needs the name of a module, as in --import my_envs.")
        modules.append(module)
    return args, modules


def _reader_left() -> bool:
    """Whether standard output is a closed pipe, as after `| head`. If so, silence it."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False

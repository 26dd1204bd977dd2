"""Logging, `--import`, and the exit status for each error."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Sequence

from vibe_rl.env.user_modules import import_user_module
from vibe_rl.errors import Interrupted, NonFiniteError, ProcessError, StorageError, UsageError
from vibe_rl.launch.jax_settings import apply_jax_settings
from vibe_rl.metrics import setup_logging
from vibe_rl.text import printable_lines


def prepare(modules: Sequence[str], *, computes: bool = True) -> None:
    setup_logging()
    if computes:
        apply_jax_settings()
    with contextlib.redirect_stdout(sys.stderr):
        for module in modules:
            import_user_module(module, f"--import {module}")


def status_of(action: Callable[[], int | None]) -> int:
    try:
        status = action()
        sys.stdout.flush()
    except (UsageError, StorageError, NonFiniteError, ProcessError) as error:
        print(f"error: {printable_lines(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        if not _reader_left():  # Then the pipe belongs to the user's environment.
            raise
        return 128 + signal.SIGPIPE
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

"""The `vibe-rl` command. Results go to standard output; progress and errors to standard error."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

import vibe_rl
from vibe_rl.cli.jax_settings import apply_jax_settings
from vibe_rl.errors import Interrupted, NonFiniteError, StorageError, UsageError
from vibe_rl.metrics import setup_logging
from vibe_rl.options import suggestion

__all__ = ["main"]

# Each has a module with `main(args, prog)`. Only the one that runs is imported.
_COMMANDS = {
    "train": ("train", "Train a preset, or an algorithm on any environment"),
    "resume": ("resume", "Finish an interrupted run, or extend a finished one"),
    "eval": ("evaluate", "Score a run or a policy file, and film it"),
    "plot": ("plot", "Draw reward curves"),
    "list": ("listing", "Show the presets, algorithms and environments"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 2 for a mistake, 1 for a failed run, 128 + N for signal N."""
    args = list(sys.argv[1:] if argv is None else argv)
    try:
        if not args or args[0] in ("-h", "--help"):
            print(_help())
        elif args[0] == "--version":
            print(f"vibe-rl {vibe_rl.__version__}")
        elif args[0] in _COMMANDS:
            setup_logging()
            apply_jax_settings()
            command = importlib.import_module(f"vibe_rl.cli.{_COMMANDS[args[0]][0]}")
            command.main(args[1:], f"vibe-rl {args[0]}")
        else:
            raise UsageError(f"There is no command {args[0]!r}. {suggestion(args[0], _COMMANDS)}")
        sys.stdout.flush()
    except (UsageError, StorageError, NonFiniteError) as error:
        print(f"error: {error}", file=sys.stderr)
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
    return 0


def _reader_left() -> bool:
    """Whether standard output is a closed pipe, as after `| head`. If so, silence it."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _help() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, (_, summary) in _COMMANDS.items())
    return (
        "usage: vibe-rl COMMAND [options]\n\n"
        f"{vibe_rl.__doc__}\n\ncommands:\n{commands}\n\n"
        "Start with: vibe-rl train cartpole_ppo\n"
        "Each command has its own --help."
    )

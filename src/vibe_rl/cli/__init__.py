"""The `vibe-rl` command. Results go to standard output; progress and errors to standard error."""

import importlib
import sys
from collections.abc import Callable, Sequence

import vibe_rl
from vibe_rl.cli.start_up import starting_up
from vibe_rl.errors import UsageError
from vibe_rl.launch.program import prepare, split_imports, status_of
from vibe_rl.options import suggestion

__all__ = ["main"]

# Each has a module with `main(args, prog)`, which may return an exit status. Only the one that
# runs is imported.
_COMMANDS = {
    "train": ("train", "Train a preset, or an algorithm on any environment"),
    "resume": ("resume", "Finish an interrupted run, or extend a finished one"),
    "eval": ("evaluate", "Score a run or a policy file, and film it"),
    "plot": ("plot", "Draw reward curves"),
    "compare": ("compare", "Compare groups of runs, with confidence intervals"),
    "tune": ("tune", "Search for hyperparameters"),
    "blocking": ("blocking", "Measure an optical network's blocking against its load"),
    "export": ("export", "Write a policy as an ONNX model or a PyTorch state dict"),
    "list": ("listing", "Show the presets, algorithms and environments"),
    "check": ("check", "Play an environment at random, and report its faults"),
}
_TRAINING = ("train", "resume", "tune")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 2 for a mistake, 1 for a failure, 128 + N for signal N."""
    args = sys.argv[1:] if argv is None else argv
    trains = not set(_TRAINING).isdisjoint(args[:3]) and "--print-config" not in args
    return status_of(lambda: _dispatch(args), alone=argv is None, leaves_files=trains)


def _dispatch(argv: Sequence[str]) -> int | None:
    args, modules = split_imports(argv)
    if not args or args[0] in ("-h", "--help"):
        print(_help())
    elif args[0] == "--version":
        print(f"vibe-rl {vibe_rl.__version__}")
    elif args[0] in _COMMANDS:
        with starting_up():
            prepare(modules, computes=args[0] not in ("plot", "compare"))
            command = _command(args[0], args[1:])
        return command(args[1:], f"vibe-rl {args[0]}")
    else:
        raise UsageError(f"There is no command {args[0]!r}. {suggestion(args[0], _COMMANDS)}")
    return None


def _command(name: str, args: Sequence[str]) -> Callable[[Sequence[str], str], int | None]:
    if name in _TRAINING:  # These load JAX in any case.
        from vibe_rl.cli.fusion_dispatch import command_for

        if found := command_for(name, args):
            return found
    return importlib.import_module(f"vibe_rl.cli.{_COMMANDS[name][0]}").main


def _help() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in _COMMANDS.items())
    return (
        "usage: vibe-rl COMMAND [options]\n\n"
        f"{vibe_rl.__doc__}\n\ncommands:\n{commands}\n\n"
        "options of every command:\n"
        "  --import MODULE  First import a module, which may be in the current directory, so that\n"
        "                   it can register algorithms or environments. May be repeated\n\n"
        "Start with: vibe-rl train cartpole_ppo\n"
        "Each command has its own --help."
    )

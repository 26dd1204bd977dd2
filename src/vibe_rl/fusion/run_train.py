"""`python -m vibe_rl.fusion.run_train --config config.ini`, in place of FUSION's own command."""

import sys
from collections.abc import Sequence

from vibe_rl.cli import run_command


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is as for `vibe-rl train`."""

    def train(args: Sequence[str]) -> None:
        from vibe_rl.fusion import command  # It imports JAX, whose settings have to come first.

        command.train(args, "python -m vibe_rl.fusion.run_train")

    return run_command(train, sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    sys.exit(main())

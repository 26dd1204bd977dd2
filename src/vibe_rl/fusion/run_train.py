"""`python -m vibe_rl.fusion.run_train --config config.ini`, in place of FUSION's own command."""

import sys
from collections.abc import Sequence

from vibe_rl.launch.program import prepare, split_imports, status_of


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is as for `vibe-rl train`."""

    def train() -> None:
        args, modules = split_imports(sys.argv[1:] if argv is None else argv)
        prepare(modules)
        from vibe_rl.fusion import command  # It imports JAX, whose settings have to come first.

        command.train(args, "python -m vibe_rl.fusion.run_train")

    return status_of(train, alone=argv is None, leaves_files=True)


if __name__ == "__main__":
    sys.exit(main())

"""The argument parser that every command uses."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from vibe_rl.errors import UsageError

MAX_FLAGS = 1000  # The time that argparse takes grows with the square of their number.


class Parser(argparse.ArgumentParser):
    """Takes underscores for hyphens, and raises `UsageError` for a mistake."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words = sys.argv[1:] if args is None else args
        if (count := sum(word.startswith("-") for word in words)) > MAX_FLAGS:
            raise UsageError(
                f"The command has {count:,} flags, and the limit is {MAX_FLAGS:,}. Put settings "
                "in a file, and give it with --config."
            )
        return super().parse_known_args([_hyphenated(word) for word in words], namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def _hyphenated(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word

"""Text for the console, whose loss must never end a `learn`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO


def say(*words: str) -> None:
    """`print`, to a standard output that may have been closed."""
    try:
        print(*words, flush=True)
    except UnicodeError:
        raise
    except (OSError, ValueError):
        silence(sys.stdout)


def silence(stream: TextIO) -> None:
    """Otherwise the script's own prints would fail too, and so would Python's last flush."""
    with suppress(OSError, ValueError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())

"""Reads a small text file in whatever encoding an editor or a spreadsheet gave it."""

import json
import os
from pathlib import Path

from vibe_rl.errors import UsageError

MAX_BYTES = 1 << 20


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """`what` names the kind of file, for messages."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # A pipe could block for ever.
            raise UsageError(f"Cannot read the {what} {path}: it is not a file.")
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read the {what} {path}: {reason}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"The {what} {path} is larger than {MAX_BYTES:,} bytes.")
    try:
        return data.decode(json.detect_encoding(data))  # It knows byte-order marks and UTF-16.
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")

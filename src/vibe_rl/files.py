"""Reading a user's text file, writing a file atomically, and locking a directory."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vibe_rl.errors import StorageError, UsageError

RunPath = str | os.PathLike[str] | None


def read_text(
    path: str | os.PathLike[str], what: str, limit: int, *, pipe: bool = False, cp1252: bool = False
) -> str:
    """A file of up to `limit` bytes, in UTF-8 or UTF-16. `what` names its kind, for messages.

    Opening a pipe can block for ever, so one is read only with `pipe`. With `cp1252`, a file that
    is not Unicode is taken for a spreadsheet's export on Windows.
    """
    try:
        if not pipe and Path(path).exists() and not Path(path).is_file():
            raise ValueError("it is not a file")
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise ValueError(f"it is larger than {limit:,} bytes")
        # It knows byte-order marks and UTF-16. Statistical detectors misread files this short.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        if cp1252:
            return data.decode("cp1252", errors="replace")
        reason: object = "the text is not UTF-8. Save it again as UTF-8"
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
    raise UsageError(f"Cannot read the {what} {path}: {reason}.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure of the operating system as a `StorageError` about `path`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"Could not write {path}: {error.strerror or error}.") from error


def check_writable(path: Path) -> None:
    """Refuse a file's place before the work that would fill it."""
    try:
        path.is_dir()  # This raises for a name that is too long.
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {path}: {folder} is not a directory that you can write to.")


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace `path` with `data`, making its folder if needed. A failure leaves the old file."""
    path = Path(path)
    temporary = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def exclusive(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Hold `<directory>/.lock`, or raise `UsageError` at once if it is taken.

    The operating system frees the lock when its holder dies, so it never goes stale.
    """
    import filelock  # It pulls in asyncio, which commands that only read runs do not need.

    lock = filelock.FileLock(Path(directory) / ".lock", timeout=0)
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another process is using {os.fspath(directory)}. "
            "Wait for it to end, or choose a different directory."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot lock {os.fspath(directory)}: {error.strerror or error}. "
            "Choose a directory that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()

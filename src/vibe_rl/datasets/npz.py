"""The data set as a file: NumPy's `.npz`, with one row for each step. Nothing is pickled."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically

FORMAT_VERSION = 1
MAX_BYTES = 4 << 30  # Of all the arrays, uncompressed.

Arrays = dict[str, np.ndarray]


def check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{what} is larger than the limit of {MAX_BYTES / 2**30:.3g} GiB.")


def write_npz(path: Path, arrays: Arrays) -> None:
    data = io.BytesIO()
    np.savez_compressed(data, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
    write_atomically(path, data.getvalue())


def read_npz(path: Path) -> Arrays:
    """The arrays by name. Only a name's keys, after its first dot, keep their letter case."""
    arrays = Arrays()
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), "unpacked, it")
            for member in archive.infolist():
                head, dot, keys = member.filename.removesuffix(".npy").partition(".")
                if (name := head.lower() + dot + keys) in arrays:
                    raise UsageError(f"it has two arrays named {name:.60}.")
                arrays[name] = _array(archive, member, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"it is damaged, or numpy.savez did not write it ({error}).") from None
    version = arrays.pop("format_version", np.array(FORMAT_VERSION))
    if version.size != 1 or version.dtype.kind not in "iu" or version.item() < 1:
        raise UsageError("format_version must be a whole number from 1 up.")
    if version.item() > FORMAT_VERSION:
        raise UsageError(
            f"its format version {version.item()} is newer than {FORMAT_VERSION}. Upgrade vibe-rl."
        )
    return arrays


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> np.ndarray:
    try:
        with archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError, OverflowError) as error:
        problem = f"is damaged ({error!s:.100})"
        if "allow_pickle" in str(error):
            problem = (
                "holds Python objects, which are never unpickled. Save numbers of one shape, and "
                "each key of a Dict as observations.KEY"
            )
        raise UsageError(f"{name:.60} {problem}.") from None

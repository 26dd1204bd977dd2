"""A pytree in a single file, without Orbax.

The file begins as Equinox writes it, with one `.npy` record for each array or number. An index of
names and a checksum follow, which Equinox's own loader never reaches.
"""

import io
import os
import struct
import zlib
from pathlib import Path
from typing import Any

from vibe_rl.checkpoint import layout, manifest
from vibe_rl.errors import UsageError
from vibe_rl.files import writing

_MAGIC = b"\nvibe_rl index\n"
_LENGTH = struct.Struct("<Q")


def save_eqx(path: str | os.PathLike[str], pytree: Any) -> Path:
    """Write `pytree` to `path`, replacing the file in one move."""
    import numpy as np

    from vibe_rl.checkpoint import leaves

    path = Path(path)
    index, arrays = leaves.snapshot(pytree)
    buffer = io.BytesIO()
    for name, entry in index.items():
        if _has_record(entry):
            record = arrays[name] if name in arrays else entry["value"]
            try:
                np.save(buffer, record, allow_pickle=False)
            except ValueError:
                raise UsageError(f"The leaf {name} does not fit in 64 bits.") from None
    trailer = manifest.encode({"leaves": index, "crc32": zlib.crc32(buffer.getvalue())})
    buffer.write(trailer + _LENGTH.pack(len(trailer)) + _MAGIC)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        layout.replace_file(path, buffer.getvalue())
    return path


def load_eqx(path: str | os.PathLike[str], like: Any) -> Any:
    """Read a file of `save_eqx` into the form of `like`, with the errors of `load_checkpoint`.

    Files of `equinox.tree_serialise_leaves` load too. They hold no names and no checksum, so only
    the number, shapes and dtypes of their leaves can be checked.
    """
    from vibe_rl.checkpoint import leaves

    path = Path(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    if data.endswith(_MAGIC) and (end := len(data) - len(_MAGIC) - _LENGTH.size) >= 0:
        start = max(0, end - _LENGTH.unpack_from(data, end)[0])
        content, body = manifest.decode(data[start:end], path), data[:start]
        if zlib.crc32(body) != content["crc32"]:
            raise manifest.damaged(path, "its arrays do not match their checksum")
        index, records = content["leaves"], _records(body, path)
    else:
        records = _records(data, path)
        index = _index_by_position(records, like, path)
    leaves.check(index, like, path)
    names = [name for name, entry in index.items() if _has_record(entry)]
    arrays = {
        # The .npy format knows bfloat16 and its kin only as raw bytes.
        name: record.view(index[name]["dtype"]) if record.dtype.kind == "V" else record
        for name, record in zip(names, records, strict=True)
    }
    return leaves.rebuild(index, arrays, like)


def _has_record(entry: dict[str, Any]) -> bool:
    return bool(entry) and not isinstance(entry.get("value"), str)


def _records(data: bytes, path: Path) -> list[Any]:
    from numpy.lib.format import read_array

    stream, records = io.BytesIO(data), []
    try:
        while stream.tell() < len(data):
            records.append(read_array(stream, allow_pickle=False))
    except Exception:  # A bad header makes NumPy raise anything from TokenError to MemoryError.
        raise manifest.damaged(path, "it is cut short, or is not an Equinox file") from None
    return records


def _index_by_position(records: list[Any], like: Any, path: Path) -> dict[str, Any]:
    from vibe_rl.checkpoint import leaves

    if not records:
        raise manifest.damaged(path, "it is empty")
    index = {name: leaves.describe(name, leaf) for name, leaf in leaves.named(like).items()}
    names = [name for name, entry in index.items() if _has_record(entry)]
    if len(names) != len(records):
        raise UsageError(
            f"The template does not match {path}: it has {len(names)} arrays and numbers, "
            f"and the file has {len(records)}."
        )
    for name, record in zip(names, records, strict=True):
        is_bfloat16 = record.dtype.kind == "V" and record.dtype.itemsize == 2
        dtype = "bfloat16" if is_bfloat16 else str(record.dtype)
        index[name] = {"shape": list(record.shape), "dtype": dtype}
    return index

"""`checkpoint.json`: what a checkpoint holds, and the checksums that show it to be whole."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vibe_rl.checkpoint.layout import MANIFEST
from vibe_rl.errors import StorageError, UsageError

FORMAT_VERSION = 1
MAX_BYTES = 64 << 20


class DamagedCheckpointError(StorageError):
    """A checkpoint's files are missing, cut short or changed. An earlier one may still be good."""


def damaged(path: Path, problem: str) -> DamagedCheckpointError:
    return DamagedCheckpointError(f"The checkpoint {path} is damaged: {problem}.")


def json_copy(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `value` as it will read back, detached from objects that the caller may change."""

    def convert(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        raise TypeError(f"it holds a {type(item).__name__}")

    if value is not None and not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a dict, not {type(value).__name__}.")
    try:
        return json.loads(json.dumps(dict(value or {}), default=convert))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"A checkpoint's {name} must fit in JSON, but {error}.") from None


def encode(content: dict[str, Any]) -> bytes:
    envelope = {"format_version": FORMAT_VERSION, "crc32": _crc(content), "content": content}
    data = json.dumps(envelope).encode()
    if len(data) > MAX_BYTES:
        raise UsageError(f"A checkpoint's metadata must stay under {MAX_BYTES:,} bytes.")
    return data


def decode(data: bytes, source: Path) -> dict[str, Any]:
    try:
        envelope = json.loads(data)
        version = envelope["format_version"]
        # The version comes first, because a later format may check itself in another way.
        newer = version > FORMAT_VERSION
        if version == FORMAT_VERSION and envelope["crc32"] == _crc(envelope["content"]):
            return envelope["content"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged(source, "its index is unreadable") from None
    if newer:
        raise UsageError(
            f"The checkpoint {source} has format_version {version}, which is newer than "
            f"{FORMAT_VERSION}. Upgrade vibe-rl to read it."
        )
    raise damaged(source, "its index does not match its checksum")


def read(checkpoint: Path) -> dict[str, Any]:
    """Return the manifest's content, without looking at the other files."""
    try:
        with (checkpoint / MANIFEST).open("rb") as file:
            data = file.read(MAX_BYTES)
    except OSError as error:
        raise _unreadable(checkpoint, MANIFEST, error) from None
    return decode(data, checkpoint)


def verify(checkpoint: Path) -> dict[str, Any]:
    """Return the manifest's content, once every file that it lists has proved intact."""
    content = read(checkpoint)
    for name, expected in content["files"].items():
        try:
            found = fingerprint(checkpoint / name)
        except OSError as error:
            raise _unreadable(checkpoint, name, error) from None
        if found["size"] != expected["size"]:
            raise damaged(checkpoint, f"{name} has {found['size']} of {expected['size']} bytes")
        if found != expected:
            raise damaged(checkpoint, f"{name} does not match its checksum")
    return content


def fingerprint(path: Path) -> dict[str, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return {"size": file.tell(), "crc32": crc}


def _crc(content: Any) -> int:
    return zlib.crc32(json.dumps(content).encode())


def _unreadable(checkpoint: Path, name: str, error: OSError) -> Exception:
    if isinstance(error, PermissionError):
        # The data may be fine, so the caller must not fall back to an older checkpoint.
        return UsageError(f"Cannot read {checkpoint / name}: {error.strerror}.")
    missing = isinstance(error, FileNotFoundError)
    return damaged(checkpoint, f"{name} is missing" if missing else f"{name}: {error.strerror}")

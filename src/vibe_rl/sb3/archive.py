"""A saved model: a zip of a JSON record, a policy file and the learner's arrays. No pickle."""

import contextlib
import enum
import io
import json
import numbers
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.policy.file import LEARNER_MEMBER, POLICY_MEMBER, zip_member
from vibe_rl.policy.policy import Policy

FORMAT_VERSION = 1
_RECORD = "model.json"
_MAX_RECORD = 2**22
_SCHEDULE_POINTS = 1001

Arrays = dict[str, np.ndarray]
File = str | os.PathLike[str] | IO[bytes]


def with_suffix(path: str | os.PathLike[str], suffix: str) -> Path:
    return Path(path) if Path(path).suffix else Path(f"{os.fspath(path)}{suffix}")


def existing(path: str | os.PathLike[str], suffix: str = ".zip") -> Path:
    for candidate in (Path(path), Path(f"{os.fspath(path)}{suffix}")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {os.fspath(path)} or {os.fspath(path)}{suffix}.")


@contextlib.contextmanager
def on_disk(file: File) -> Iterator[Path]:
    """A saved model's path. What an open file holds is copied to one."""
    if isinstance(file, str | os.PathLike):
        yield existing(file)
        return
    if not hasattr(file, "read"):
        raise UsageError(f"A model loads from a path or an open file, not {file!r:.60}.")
    if file.seekable():
        file.seek(0)  # A zip is read from its end, so scripts need not rewind.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.zip")).write_bytes(file.read())
        yield path


def sampled(value: Any) -> Any:
    """Code is never stored: a schedule keeps its values."""
    if not callable(value):
        return value
    return {"schedule": [float(value(x)) for x in np.linspace(0, 1, _SCHEDULE_POINTS).tolist()]}


def write_model(file: File, record: Mapping[str, Any], policy: Policy, learner: Arrays) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, tempfile.TemporaryDirectory() as folder:
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, default=_plain)
        archive.writestr(_RECORD, text)
        policy.save(Path(folder) / POLICY_MEMBER)
        archive.write(Path(folder) / POLICY_MEMBER, POLICY_MEMBER)
        archive.writestr(LEARNER_MEMBER, safetensors.numpy.save(learner))
    if isinstance(file, str | os.PathLike):
        write_atomically(with_suffix(file, ".zip"), buffer.getvalue())
    elif hasattr(file, "write"):
        file.write(buffer.getvalue())
    else:
        raise UsageError(f"A model saves to a path or an open file, not {file!r:.60}.")


def read_model(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The record and the learner's arrays. `read_policy` reads the policy from the same file."""
    try:
        record = json.loads(zip_member(path, _RECORD, _MAX_RECORD), object_hook=_revived)
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"its format version is newer than {FORMAT_VERSION}. Upgrade vibe-rl")
        for name, kind in (("class", str), ("arguments", dict), ("num_timesteps", int)):
            if not isinstance(record[name], kind):
                raise ValueError(f"its record has a wrong {name}")
        return record, safetensors.numpy.load(zip_member(path, LEARNER_MEMBER))
    except KeyError as error:
        problem = f"its record lacks {error}"
    except (OSError, ValueError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        problem = str(error).rstrip(".")
    raise UsageError(f"Cannot load the model {path}: {problem}.")


def write_replay(path: Path, arrays: Arrays) -> None:
    header = {"format_version": str(FORMAT_VERSION)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata=header))


def read_replay(path: Path) -> Arrays:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("format_version") == str(FORMAT_VERSION):
                return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        pass
    raise UsageError(
        f"{path} is not a replay buffer that this version of vibe-rl saved. Stable-Baselines3's "
        "own are pickles, which are never opened."
    )


def _plain(value: Any) -> Any:
    """Any other object keeps its name. That is all that a model reads of a class or of noise."""
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, numbers.Real):
        return float(value)
    return getattr(value, "__name__", type(value).__name__)


def _revived(record: dict[str, Any]) -> Any:
    if list(record) != ["schedule"]:
        return record
    values = np.array(record["schedule"], float)
    return lambda remaining: float(np.interp(remaining, np.linspace(0, 1, len(values)), values))

"""The directory that holds everything a run produces, and the config file in it."""

import dataclasses
import enum
import itertools
import json
import math
import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from vibe_rl.checkpoint import layout
from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically

__all__ = ["FORMAT_VERSION", "RunDir", "find_runs", "read_config"]

FORMAT_VERSION = 1

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_DEPTH = 32
_RUN_NAME = re.compile(r"(?P<name>.+)_(?P<time>[0-9]{8}_[0-9]{6})(?:-(?P<count>[0-9]+))?")


class RunDir:
    """Makes a new directory `<base_dir>/<experiment_name>_<timestamp>` with its four folders.

    Runs that start in the same second get `-2`, `-3` and so on after the timestamp. Use
    `RunDir.at` for a directory that exists, or whose exact path you choose.
    """

    root: Path

    def __init__(self, experiment_name: str, base_dir: str | os.PathLike[str] = "runs") -> None:
        stem = f"{_safe_name(experiment_name)}_{datetime.now():%Y%m%d_%H%M%S}"
        try:
            Path(base_dir).mkdir(parents=True, exist_ok=True)
            for count in itertools.count(1):
                self.root = Path(base_dir) / (stem if count == 1 else f"{stem}-{count}")
                try:
                    self.root.mkdir()
                    break
                except FileExistsError:
                    continue
        except OSError as error:
            raise _cannot_create(Path(base_dir), error) from None
        self.create()

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """Refer to exactly `path`, creating nothing."""
        run = cls.__new__(cls)
        run.root = Path(path)
        return run

    def create(self) -> Self:
        """Make whichever of the folders are missing."""
        for folder in (self.root, self.checkpoints, self.logs, self.videos, self.artifacts):
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise _cannot_create(folder, error) from None
            if not os.access(folder, os.W_OK | os.X_OK):
                raise _cannot_create(folder, PermissionError("Permission denied"))
        return self

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def videos(self) -> Path:
        return self.root / "videos"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def config_path(self) -> Path:
        return self.root / "config.json"

    @property
    def policy_path(self) -> Path:
        return self.artifacts / "policy.safetensors"

    @property
    def best_policy_path(self) -> Path:
        return self.artifacts / "best_policy.safetensors"

    def log_path(self) -> Path:
        return self.logs / "metrics.jsonl"

    def video_path(self, step: int) -> Path:
        return self.videos / f"eval_step_{step}.mp4"

    def save_config(self, config: Any) -> Path:
        """Write a dataclass or a dict to `config.json`, adding `format_version`.

        JSON has no infinity or NaN, so those are written as "inf", "-inf" and "nan".
        """
        fields = _to_json(config, "config", MAX_CONFIG_DEPTH)
        if not isinstance(fields, dict):
            raise UsageError(f"A config is a dataclass or a dict, not {type(config).__name__}.")
        data = json.dumps(fields | {"format_version": FORMAT_VERSION}, indent=2).encode() + b"\n"
        if len(data) > MAX_CONFIG_BYTES:
            raise UsageError(f"The config is larger than the limit of {MAX_CONFIG_BYTES:,} bytes.")
        write_atomically(self.config_path, data)
        return self.config_path

    def load_config(self) -> dict[str, Any]:
        """Read `config.json`, as `read_config` does."""
        return read_config(self.config_path)

    def checkpoint_dir(self, step: int) -> Path:
        """Where the checkpoint of `step` is, or would be."""
        return layout.step_path(self.checkpoints, step)

    def list_checkpoints(self) -> list[tuple[int, Path]]:
        return [(step, self.checkpoint_dir(step)) for step in layout.list_steps(self.checkpoints)]

    @property
    def latest_checkpoint(self) -> Path | None:
        found = self.list_checkpoints()
        return found[-1][1] if found else None

    @property
    def best_checkpoint(self) -> Path | None:
        step = layout.best_step(self.checkpoints)
        return None if step is None else self.checkpoint_dir(step)

    def mark_best(self, step: int) -> None:
        layout.mark_best(self.checkpoints, step)

    def cleanup_checkpoints(self, keep: int = 5) -> list[Path]:
        """Delete all but the latest `keep`, the best and the permanent ones. Return what went."""
        paths = layout.expired(self.checkpoints, layout.whole_number("keep", keep, 0))
        for path in paths:
            layout.delete(path)
        return paths

    def has_run(self) -> bool:
        """Whether a config, metrics, checkpoints or policies are here."""
        files = (self.config_path, self.log_path(), self.policy_path, self.best_policy_path)
        return any(map(os.path.lexists, files)) or bool(self.list_checkpoints())

    def clear(self) -> None:
        """Delete what the library wrote, and nothing else."""
        # Checkpoints go first and the config last, so a kill leaves a run that can start again.
        layout.clear(self.checkpoints)
        videos = layout.entries(self.videos)
        for path in (
            *(video for video in videos if re.fullmatch(r"eval_step_[0-9]+\.mp4", video.name)),
            *self.logs.glob("events.out.*"),
            self.log_path(),
            self.root / "wandb_id.txt",
            self.artifacts / "reward_curve.png",
            self.policy_path,
            self.best_policy_path,
            self.config_path,
        ):
            with layout.writing(path):
                if path.is_file() or path.is_symlink():
                    path.unlink()

    def __fspath__(self) -> str:
        return str(self.root)

    def __str__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        return f"RunDir.at({str(self.root)!r})"

    def __truediv__(self, other: str | os.PathLike[str]) -> Path:
        return self.root / other

    def __eq__(self, other: object) -> bool:
        return self.root == other.root if isinstance(other, RunDir) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.root)


def find_runs(
    base_dir: str | os.PathLike[str] = "runs", experiment_name: str | None = None
) -> list[RunDir]:
    """Return the runs directly inside `base_dir`, oldest first, of one experiment or of all.

    A run whose directory has no timestamp counts under its whole name, and is dated by its config.
    """
    found = []
    for path in layout.entries(Path(base_dir)):
        run = RunDir.at(path)
        if (match := _RUN_NAME.fullmatch(path.name)) and path.is_dir():
            name, started, count = match["name"], match["time"], int(match["count"] or 1)
        elif os.access(path, os.R_OK) and run.has_run():
            changed = (run.config_path if run.config_path.exists() else path).stat().st_mtime
            name, started, count = path.name, f"{datetime.fromtimestamp(changed):%Y%m%d_%H%M%S}", 1
        else:
            continue
        if experiment_name is None or name in (experiment_name, _safe_name(experiment_name)):
            found.append((started, count, path))
    return [RunDir.at(path) for _, _, path in sorted(found)]


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a JSON object of up to 4 MiB and 32 levels. The result always has `format_version`."""
    return parse_config(config_bytes(Path(path), MAX_CONFIG_BYTES), Path(path))


def config_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror or error}.") from None
    if len(data) > limit:
        raise UsageError(f"Cannot read the config {path}: it is larger than {limit:,} bytes.")
    return data


def parse_config(data: bytes, path: Path) -> dict[str, Any]:
    too_deep = f"values are nested more than {MAX_CONFIG_DEPTH} levels deep"
    try:
        config = json.loads(data, object_pairs_hook=_unique)
        if not isinstance(config, dict):
            raise ValueError("it must hold one JSON object, in braces")
        if _deeper_than(config, MAX_CONFIG_DEPTH):
            raise ValueError(too_deep)
    except json.JSONDecodeError as error:
        problem = f"invalid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
    except UnicodeDecodeError:
        problem = "the text is not UTF-8"
    except RecursionError:
        problem = too_deep
    except ValueError as error:
        problem = str(error)
    else:
        version = config.setdefault("format_version", FORMAT_VERSION)
        if type(version) is not int or version < 1:
            problem = f"format_version must be a whole number from 1 up, not {version!r:.80}"
        elif version > FORMAT_VERSION:
            problem = f"format_version {version} is newer than {FORMAT_VERSION}. Upgrade vibe-rl"
        else:
            return config
    raise UsageError(f"Cannot read the config {path}: {problem}.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key[:80]!r} appears twice")
        fields[key] = value
    return fields


def _deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)


def _to_json(value: Any, name: str, levels: int) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if levels == 0:
        raise UsageError(f"{name} is nested more than {MAX_CONFIG_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {str(k): _to_json(item, f"{name}.{k}", levels - 1) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, f"{name}[{i}]", levels - 1) for i, item in enumerate(value)]
    raise UsageError(f"{name} is a {type(value).__name__}, which config.json cannot store.")


def _safe_name(name: str) -> str:
    """Turn any text, such as `ALE/Pong-v5`, into one short and visible file name."""
    safe = re.sub(r"[^\w.+=-]+", "_", name).lstrip("._-")
    return safe.encode()[:150].decode(errors="ignore") or "run"


def _cannot_create(path: Path, error: OSError) -> UsageError:
    in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
    reason = "a file is in the way" if in_the_way else error.strerror or error
    return UsageError(f"Cannot write a run in {path}: {reason}. Choose another directory.")

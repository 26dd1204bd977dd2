"""The directory that holds everything a run produces."""

import itertools
import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from vibe_rl.checkpoint import layout
from vibe_rl.errors import UsageError
from vibe_rl.files import writing
from vibe_rl.options import whole_number
from vibe_rl.run_dir.config_file import read_config, write_config

_RUN_NAME = re.compile(r"(?P<name>.+)_(?P<time>[0-9]{8}_[0-9]{6})(?:-(?P<count>[0-9]+))?")


class RunDir:
    """Makes a new directory `<base_dir>/<experiment_name>_<timestamp>` with its four folders.

    Runs that start in the same second get `-2`, `-3` and so on after the timestamp. Use
    `RunDir.at` for a directory that exists, or whose exact path you choose.
    """

    root: Path
    """The directory itself. A `RunDir` also serves wherever a path does."""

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
        """The folder of the `step_<N>` checkpoints."""
        return self.root / "checkpoints"

    @property
    def logs(self) -> Path:
        """The folder of the metrics log and TensorBoard's events."""
        return self.root / "logs"

    @property
    def videos(self) -> Path:
        """The folder of the filmed evaluations."""
        return self.root / "videos"

    @property
    def artifacts(self) -> Path:
        """The folder of the policies and figures."""
        return self.root / "artifacts"

    @property
    def config_path(self) -> Path:
        """The resolved settings, `config.json`."""
        return self.root / "config.json"

    @property
    def policy_path(self) -> Path:
        """The final policy, which exists once the run has finished."""
        return self.artifacts / "policy.safetensors"

    @property
    def best_policy_path(self) -> Path:
        """The policy of the best evaluation so far."""
        return self.artifacts / "best_policy.safetensors"

    def log_path(self) -> Path:
        """The metrics log, `logs/metrics.jsonl`."""
        return self.logs / "metrics.jsonl"

    def video_path(self, step: int) -> Path:
        """Where the video of the evaluation at `step` is, or would be."""
        return self.videos / f"eval_step_{step}.mp4"

    def save_config(self, config: Any) -> Path:
        """Write a dataclass or a dict to `config.json`, adding `format_version`.

        JSON has no infinity or NaN, so those are written as "inf", "-inf" and "nan".
        """
        write_config(self.config_path, config)
        return self.config_path

    def load_config(self) -> dict[str, Any]:
        """Read `config.json`. The result always has `format_version`."""
        return read_config(self.config_path)

    def checkpoint_dir(self, step: int) -> Path:
        """Where the checkpoint of `step` is, or would be."""
        return layout.step_path(self.checkpoints, step)

    def list_checkpoints(self) -> list[tuple[int, Path]]:
        """The step and the path of each whole checkpoint, earliest first."""
        return [(step, self.checkpoint_dir(step)) for step in layout.list_steps(self.checkpoints)]

    @property
    def latest_checkpoint(self) -> Path | None:
        """The checkpoint with the highest step, or None."""
        found = self.list_checkpoints()
        return found[-1][1] if found else None

    @property
    def best_checkpoint(self) -> Path | None:
        """The checkpoint that is marked as the best, or None."""
        step = layout.best_step(self.checkpoints)
        return None if step is None else self.checkpoint_dir(step)

    def mark_best(self, step: int) -> None:
        """Point the link `checkpoints/best` at the checkpoint of `step`."""
        layout.mark_best(self.checkpoints, step)

    def cleanup_checkpoints(self, keep: int = 5) -> list[Path]:
        """Delete all but the latest `keep`, the best and the permanent ones. Return what went."""
        paths = layout.expired(self.checkpoints, whole_number("keep", keep, 0))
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
        for path in own_files(self):
            with writing(path):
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


def own_files(run: RunDir) -> list[Path]:
    """What the library may have written besides checkpoints: the policy first, the config last."""
    videos = layout.entries(run.videos)
    return [
        run.policy_path,
        run.best_policy_path,
        *(video for video in videos if re.fullmatch(r"eval_step_[0-9]+\.mp4", video.name)),
        *run.logs.glob("events.out.*"),
        run.log_path(),
        run / "wandb_id.txt",
        run.artifacts / "reward_curve.png",
        run.config_path,
    ]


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


def _safe_name(name: str) -> str:
    """Turn any text, such as `ALE/Pong-v5`, into one short and visible file name."""
    safe = re.sub(r"[^\w.+=-]+", "_", name).lstrip("._-")
    return safe.encode()[:150].decode(errors="ignore") or "run"


def _cannot_create(path: Path, error: OSError) -> UsageError:
    in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
    reason = "a file is in the way" if in_the_way else error.strerror or error
    return UsageError(f"Cannot write a run in {path}: {reason}. Choose another directory.")

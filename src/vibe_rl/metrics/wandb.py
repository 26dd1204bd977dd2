"""Mirroring metrics in Weights & Biases."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vibe_rl.errors import StorageError, UsageError
from vibe_rl.extras import missing
from vibe_rl.text import encodable, printable

_ID_FILE = "wandb_id.txt"


class WandbBackend:
    """Sends rows to a Weights & Biases run. Other keywords go to `wandb.init`.

    With `run_dir`, wandb keeps its files there and the run's id goes in `wandb_id.txt`. If that
    file is already there, the run that it names is continued.
    """

    def __init__(
        self,
        project: str | None = None,
        *,
        entity: str | None = None,
        config: Mapping[str, Any] | None = None,
        run_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        try:
            # A bare `import wandb` would succeed on a folder of logs with that name.
            from wandb import init
            from wandb.errors import Error
        except ImportError as error:
            raise missing("wandb", "Logging to Weights & Biases", "wandb") from error
        # Without this, a second backend in one process would write into the first one's run.
        defaults: dict[str, Any] = {"reinit": "create_new"}
        saved_id = None
        if run_dir is not None:
            folder = defaults["dir"] = str(Path(run_dir).absolute())
            if encodable(folder) != folder:
                raise UsageError(f"wandb needs a path that is UTF-8, unlike {printable(folder)}.")
            Path(run_dir).mkdir(parents=True, exist_ok=True)
            if saved_id := _read_id(Path(run_dir)):
                defaults.update(id=saved_id, resume="allow")
        try:
            self.run = init(
                project=project,
                entity=entity,
                config=None if config is None else dict(config),
                **(defaults | options),
            )
        except Error as error:
            raise UsageError(
                f"Weights & Biases did not start: {error} "
                "(WANDB_MODE=offline logs without an account or a network.)"
            ) from error
        # wandb's built-in step drops rows that go back, as the first rows after a resume do.
        self.run.define_metric("step")
        self.run.define_metric("*", step_metric="step")
        if run_dir is not None and self.run.id != saved_id:
            path = Path(run_dir) / _ID_FILE
            try:
                path.write_text(self.run.id + "\n", encoding="utf-8")
            except OSError as error:
                self.close()
                raise StorageError(f"Could not write {path}: {error.strerror}.") from error

    def write(self, row: Mapping[str, Any]) -> None:
        """Send the row's values, but for those that are None."""
        self.run.log({printable(name): value for name, value in row.items() if value is not None})

    def close(self) -> None:
        """Finish the Weights & Biases run."""
        self.run.finish()


def resume_wandb(
    run_dir: str | os.PathLike[str], project: str | None = None, **options: Any
) -> WandbBackend:
    """Continue the wandb run that `run_dir` records, or start one if it records none."""
    return WandbBackend(project, run_dir=run_dir, **options)


def _read_id(run_dir: Path) -> str | None:
    path = run_dir / _ID_FILE
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path} ({error}). Delete it to start a new run.") from None

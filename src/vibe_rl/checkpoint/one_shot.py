"""Saving or loading a single checkpoint, outside a training loop."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vibe_rl.checkpoint import layout, manifest
from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number


def save_checkpoint(
    directory: str | os.PathLike[str],
    pytree: Any,
    step: int | None = None,
    *,
    metadata: Mapping[str, Any] | None = None,
) -> Path:
    """Write `<directory>/step_<step>`, or `directory` itself if there is no step, and return it.

    A checkpoint that is already there is replaced; a kill leaves the old one or the new one.
    """
    from vibe_rl.checkpoint import storage

    directory = Path(directory)
    target = directory if step is None else layout.step_path(directory, step)
    storage.write(directory, target, storage.capture(pytree, None, metadata))
    return target


def load_checkpoint(
    directory: str | os.PathLike[str],
    like: Any,
    step: int | None = None,
    *,
    replicate_to: int | None = None,
) -> Any:
    """Return the checkpoint in the form of the template `like`.

    Without `step`, this reads `directory` if it is itself a checkpoint (as `checkpoints/best` is),
    or else the latest step in it. `replicate_to=n` gives each array a leading axis of `n` copies.

    Raises:
        UsageError: There is no such checkpoint, its format is newer, or `like` does not match it.
        DamagedCheckpointError: Its files are missing or fail their checksums.
    """
    from vibe_rl.checkpoint import leaves, storage

    pytree = storage.read(_locate(Path(directory), step), like)
    if replicate_to is None:
        return pytree
    return leaves.replicate(pytree, whole_number("replicate_to", replicate_to, 1))


def load_metadata(directory: str | os.PathLike[str], step: int | None = None) -> dict[str, Any]:
    """Return the metadata of the checkpoint that `load_checkpoint` would read, or `{}`.

    Every file is verified, so a checkpoint that passes here will restore.
    """
    return manifest.verify(_locate(Path(directory), step))["metadata"]


def _locate(directory: Path, step: int | None) -> Path:
    if step is not None:
        path = layout.step_path(directory, step)
        if not path.is_dir():
            raise layout.no_such_step(directory, step)
        return path
    if (directory / layout.MANIFEST).exists():
        return directory
    if steps := layout.list_steps(directory):
        return layout.step_path(directory, steps[-1])
    raise UsageError(f"{directory} holds no checkpoints. Give the folder that has step_N in it.")

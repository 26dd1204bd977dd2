"""Writing and reading one checkpoint: a manifest beside an Orbax folder of arrays.

Orbax only stores a flat dict of arrays here. It is handed neither retention nor a template,
since it restores wrong shapes and dtypes silently and cannot replace a step safely.
"""

import logging
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from vibe_rl.checkpoint import layout, leaves, manifest
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.files import writing

_ARRAY_FOLDER = re.compile(r"arrays-[0-9a-f]{12}")
_PLAIN_NAME = re.compile(r"[\w .,+=@~()-]+")
# Orbax numbers its operations in a global, so those of two threads must not overlap.
_ORBAX = threading.Lock()


@dataclass
class Snapshot:
    """All that a checkpoint will hold, sharing no memory with the caller."""

    content: dict[str, Any]
    arrays: dict[str, np.ndarray]


def capture(
    pytree: Any, metrics: Mapping[str, Any] | None, metadata: Mapping[str, Any] | None
) -> Snapshot:
    if process := jax.process_index():
        # Anywhere else Orbax reports success and writes no arrays.
        raise UsageError(f"Only JAX process 0 can save a checkpoint; this is process {process}.")
    index, arrays = leaves.snapshot(pytree)
    stored = {}
    for number, (name, array) in enumerate(arrays.items()):
        if array.size:  # Orbax refuses empty arrays, and their entries say all there is.
            # Orbax gives dots and slashes a meaning; the number keeps the names distinct.
            key = f"{number}_" + "_".join(re.findall(r"[A-Za-z0-9_]+", name))[-150:]
            index[name]["array"] = key
            stored[key] = array
    content = {
        "leaves": index,
        "metrics": manifest.json_copy("metrics", metrics),
        "metadata": manifest.json_copy("metadata", metadata),
    }
    return Snapshot(content, stored)


def write(directory: Path, target: Path, snapshot: Snapshot, *, keep: bool = False) -> None:
    """Write `target`, which is `directory` or a folder in it. One rename makes it count."""
    stage = layout.scratch_path(directory)
    arrays = stage / f"arrays-{secrets.token_hex(6)}"
    try:
        with writing(target):
            _sweep(directory)
            stage.mkdir(parents=True)
            if snapshot.arrays:
                _save_arrays(arrays, snapshot.arrays)
            files = {
                path.relative_to(stage).as_posix(): manifest.fingerprint(path)
                for path in sorted(stage.rglob("*"))
                if path.is_file()
            }
            needed = sum(array.nbytes for array in snapshot.arrays.values())
            if (found := sum(file["size"] for file in files.values())) < needed:
                raise OSError(f"its arrays have {needed:,} bytes, but only {found:,} arrived")
            content = snapshot.content | {"arrays": arrays.name, "files": files}
            (stage / layout.MANIFEST).write_bytes(manifest.encode(content))
            if keep:
                (stage / layout.KEEP).touch()
            for path in (*stage.rglob("*"), stage):
                _sync(path)
            if layout.entries(target):
                _merge(stage, arrays, target)
            else:
                with suppress(FileNotFoundError):
                    target.rmdir()
                stage.rename(target)
                _sync(directory)
    finally:
        _drop_unused_arrays(target)
        layout.erase(stage)


def read(checkpoint: Path, like: Any) -> Any:
    # Verifying first keeps damaged files away from Orbax, which reports them at great length.
    content = manifest.verify(checkpoint)
    index = content["leaves"]
    leaves.check(index, like, checkpoint)
    return leaves.rebuild(index, _arrays(checkpoint, content), like)


def read_arrays(checkpoint: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Every array under its key path, with no template, and the metadata."""
    content = manifest.verify(checkpoint)
    return _arrays(checkpoint, content), content["metadata"]


def _arrays(checkpoint: Path, content: dict[str, Any]) -> dict[str, np.ndarray]:
    index, stored = content["leaves"], {}
    if any("array" in entry for entry in index.values()):
        try:
            with _ORBAX, _plain(checkpoint) as place, _checkpointer() as checkpointer:
                stored = checkpointer.restore(place / content["arrays"])
        except (ValueError, FileNotFoundError) as error:
            if "NOT_FOUND" not in str(error) and not isinstance(error, FileNotFoundError):
                raise
            raise manifest.damaged(checkpoint, "its arrays are missing") from error
    return {
        name: np.asarray(stored[entry["array"]]) if "array" in entry else _empty(entry)
        for name, entry in index.items()
        if "shape" in entry
    }


def _empty(entry: leaves.Entry) -> np.ndarray:
    if "key_impl" in entry:
        words = jax.random.key_data(jax.random.key(0, impl=entry["key_impl"])).shape
        return np.empty((*entry["shape"], *words), np.uint32)
    return np.empty(entry["shape"], entry["dtype"])


@contextmanager
def _plain(folder: Path) -> Iterator[Path]:
    """`folder`, or a link to it where Orbax would read part of its path as a URL or a pattern."""
    folder = folder.resolve()
    if all(_PLAIN_NAME.fullmatch(name) and "__lock" not in name for name in folder.parts[1:]):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        Path(links, "link").symlink_to(folder, target_is_directory=True)
        yield Path(links, "link")


def _checkpointer() -> ocp.Checkpointer:
    # The arrays are whole and on this host, so other processes must not be waited for.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    # Compressing weights costs the training loop much CPU time and saves little space.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    def unrelated(record: logging.LogRecord) -> bool:
        return not record.exc_info and folder.name not in record.getMessage()

    # Orbax logs a failure as well as raising it, and the exception below says it more briefly.
    logging.getLogger("absl").addFilter(unrelated)
    try:
        with _ORBAX, _plain(folder.parent) as place, _checkpointer() as checkpointer:
            checkpointer.save(place / folder.name, arrays)
        # Orbax notes the absolute path here, which a shared checkpoint should not give away.
        for marker in folder.glob("commit_success.txt"):
            marker.write_text("Complete.\n")
    except ValueError as error:
        # TensorStore reports a full disk as a ValueError, with the cause deep in its text.
        code = re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))
        cause = os.strerror(int(code[1] or code[2])) if code else str(error).split(" [")[0]
        raise OSError(cause) from error
    finally:
        logging.getLogger("absl").removeFilter(unrelated)


def _merge(stage: Path, arrays: Path, target: Path) -> None:
    """Replace a checkpoint. Unlike two directories, two manifests can be swapped in one move."""
    for path in (arrays, stage / layout.KEEP, stage / layout.MANIFEST):
        if path.exists():
            path.replace(target / path.name)
            _sync(target)


def _sweep(directory: Path) -> None:
    """A kill during `_merge` leaves its stage behind, so only then is each checkpoint looked at."""
    if leftovers := layout.leftovers(directory):
        for step in layout.list_steps(directory):
            _drop_unused_arrays(layout.step_path(directory, step))
        for path in leftovers:
            layout.erase(path)


def _drop_unused_arrays(checkpoint: Path) -> None:
    with suppress(StorageError, UsageError):
        if folders := [p for p in layout.entries(checkpoint) if _ARRAY_FOLDER.fullmatch(p.name)]:
            used = manifest.read(checkpoint)["arrays"]
            for path in folders:
                if path.name != used:
                    layout.erase(path)


def _sync(path: Path) -> None:
    if os.name == "posix":  # Windows cannot flush through a read-only handle.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not path.is_dir():  # Some network file systems refuse this for directories.
                raise
        finally:
            os.close(descriptor)

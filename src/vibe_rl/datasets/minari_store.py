"""Reads a Minari data set on this machine into the arrays that an `.npz` would hold."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vibe_rl.datasets.npz import Arrays, check_size
from vibe_rl.errors import UsageError
from vibe_rl.extras import require
from vibe_rl.spaces.masks import MASK_KEY


def read_minari(source: str) -> Arrays:
    """`source` is a data set's directory or its id. Nothing is downloaded."""
    require("minari", "Minari's format")
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage.datasets_root_dir import get_dataset_path

    folder = Path(source) if Path(source).is_dir() else get_dataset_path(source)
    if not folder.is_dir():
        raise UsageError(f"it is not in {folder.parent}. Fetch it first with minari download.")
    folder = folder / "data" if (folder / "data").is_dir() else folder
    columns, size = collections.defaultdict(list), 0
    try:
        # Without these, Minari would import and build the environment that the file names.
        if not {"observation_space", "action_space"} <= set(
            MinariStorage.read_raw_metadata(folder)
        ):
            raise ValueError("its metadata does not give its spaces")
        for episode in MinariDataset(folder).iterate_episodes():
            for name, values in _columns(episode):
                size += values.nbytes
                check_size(size, "it")
                columns[name].append(values)
        return {name: np.concatenate(parts) for name, parts in columns.items()}
    except (ValueError, KeyError, TypeError, AssertionError, ImportError) as error:
        raise UsageError(f"{str(error).rstrip('.') or 'it is damaged'}.") from None


def _columns(episode: Any) -> Iterator[tuple[str, np.ndarray]]:
    """An episode has one more observation than it has steps."""
    seen = dict(_named("observations", episode.observations))
    if MASK_KEY in (episode.infos or {}):
        seen |= _named("action_masks", episode.infos[MASK_KEY])
    for name, values in seen.items():
        yield name, values[:-1]
        yield f"next_{name}", values[1:]
    for name in ("actions", "rewards", "terminations", "truncations"):
        yield from _named(name, getattr(episode, name))


def _named(name: str, values: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(values, dict | tuple):
        for key, inner in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _named(f"{name}.{key}", inner)
    else:
        yield name, np.asarray(values)

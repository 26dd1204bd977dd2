"""Reads a model that Stable-Baselines3 saved: its JSON and its tensors, and none of its pickles."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.extras import require
from vibe_rl.policy.file import SB3_MEMBER, zip_member

_MAX_DATA = 2**28  # It holds the last observations too.


def is_sb3_zip(path: str | os.PathLike[str]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return SB3_MEMBER in archive.namelist()
    except (OSError, ValueError, zipfile.BadZipFile):
        return False


def read_data(path: Path) -> dict[str, Any]:
    """The model's attributes. One that was pickled is a dict of its own attributes, as text."""
    try:
        if isinstance(data := json.loads(zip_member(path, "data", _MAX_DATA, sb3=True)), dict):
            return data
        problem = "its data is no JSON object"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"Cannot read the model {path}: {problem}.")


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The policy's state dict, with any `log_ent_coef`."""
    require("torch", "Reading a model that Stable-Baselines3 saved")
    import torch

    found: dict[Any, Any] = {}
    with zipfile.ZipFile(path) as archive:
        members = ["policy.pth", *{"pytorch_variables.pth"} & set(archive.namelist())]
    for member in members:
        try:
            file = io.BytesIO(zip_member(path, member, sb3=True))
            found.update(torch.load(file, map_location="cpu", weights_only=True) or {})
        except Exception:  # Damage can raise nearly anything in there.
            raise UsageError(
                f"Cannot read the model {path}: its {member} is missing or damaged, or holds more "
                "than tensors."
            ) from None
    return {str(name): x.detach().numpy() for name, x in found.items() if torch.is_tensor(x)}

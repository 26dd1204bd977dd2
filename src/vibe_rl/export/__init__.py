"""Policies for use without JAX: as an ONNX model, or as a PyTorch state dict."""

import os
from pathlib import Path
from typing import Literal

from vibe_rl.errors import UsageError
from vibe_rl.extras import require
from vibe_rl.files import write_atomically
from vibe_rl.policy import Policy

__all__ = ["export_policy"]


def export_policy(
    policy: Policy,
    path: str | os.PathLike[str],
    format: Literal["onnx", "torch"] | None = None,
    *,
    stochastic: bool = False,
) -> None:
    """Write the greedy policy to `path`, once it has been seen to give the policy's actions.

    Without a `format`, a name that ends in .pt or .pth gets "torch", and any other "onnx".
    `stochastic` adds the parameters of the distribution that the policy samples from.
    """
    path = Path(path)
    if not isinstance(policy, Policy):
        raise UsageError(f"export_policy takes what load_policy returns, not {policy!r:.60}.")
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Name the file to write.")
    if format is None:
        format = "torch" if path.suffix.lower() in (".pt", ".pth") else "onnx"
    if format == "onnx":
        require("onnx", "Export to ONNX")
        from vibe_rl.export.onnx_file import onnx_file

        write_atomically(path, onnx_file(policy, stochastic))
    elif format == "torch":
        from vibe_rl.export.torch_file import torch_file

        write_atomically(path, torch_file(policy, stochastic))
    else:
        raise UsageError(f"The format must be onnx or torch, but is {format!r}.")

"""Optional dependencies."""

import importlib.util

from vibe_rl.errors import UsageError

_MODULES = {
    "gymnax": ("gymnax", "six"),
    "onnx": ("onnx",),
    "ray": ("ray",),
    "tensorboard": ("tensorboardX",),
    "torch": ("torch",),
    "tune": ("optuna",),
    "video": ("imageio", "imageio_ffmpeg"),
    "wandb": ("wandb",),
}


def require(extra: str, purpose: str) -> None:
    """Refuse at once if the packages of an extra are missing, without importing them."""
    for module in _MODULES[extra]:
        if importlib.util.find_spec(module) is None:
            raise UsageError(
                f"{purpose} needs {module}. In the vibe-rl checkout, run: pip install '.[{extra}]'"
            )

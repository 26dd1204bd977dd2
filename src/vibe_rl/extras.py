"""Optional dependencies."""

import importlib.util

from vibe_rl.errors import UsageError

_MODULES = {
    "atari": ("ale_py",),
    "envpool": ("envpool",),
    "jumanji": ("jumanji", "tree"),
    "pettingzoo": ("pettingzoo",),
    "playground": ("mujoco_playground",),
    "gymnax": ("gymnax", "six"),
    "minari": ("minari",),
    "onnx": ("onnx",),
    "ray": ("ray",),
    "tensorboard": ("tensorboardX",),
    "torch": ("torch",),
    "tune": ("optuna",),
    "video": ("imageio", "imageio_ffmpeg"),
    "wandb": ("wandb",),
}


def is_installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES[extra]))


def require(extra: str, purpose: str) -> None:
    """Refuse at once if the packages of an extra are missing, without importing them."""
    for module in _MODULES[extra]:
        if importlib.util.find_spec(module) is None:
            raise missing(extra, purpose, module)


def missing(extra: str, purpose: str, module: str) -> UsageError:
    return UsageError(
        f"{purpose} needs {module}. In the vibe-rl checkout, run: pip install '.[{extra}]'"
    )


def unsupported(extra: str, name: str) -> UsageError:
    """The error for a version of an extra's package that lacks a private name that we patch."""
    return UsageError(
        f"The installed {_MODULES[extra][0]} has no {name}, which vibe-rl needs. For a supported "
        f"version, run this in the vibe-rl checkout: pip install '.[{extra}]'"
    )

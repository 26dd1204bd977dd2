"""Fast, correct reinforcement learning on JAX and Gymnasium environments."""

import importlib
from typing import TYPE_CHECKING, Any

from vibe_rl.gymnasium_ids import register_with_gymnasium

if TYPE_CHECKING:
    from vibe_rl.policy import Policy, load_policy
    from vibe_rl.training import TrainResult, train

__version__ = "0.1.0"
__all__ = ["Policy", "TrainResult", "load_policy", "train"]

# These import JAX, which takes a second, so each is loaded on first use.
_HOMES = {
    "Policy": "policy",
    "load_policy": "policy",
    "TrainResult": "training",
    "train": "training",
}
_SUBMODULES = (
    *("algorithms", "blocking", "checkpoint", "configs", "env", "errors", "experiments", "export"),
    *("fusion", "metrics", "plotting", "run_dir", "runner", "sb3", "schedule", "seeding"),
    "sharding",
)

register_with_gymnasium()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"vibe_rl.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return importlib.import_module(f"vibe_rl.{name}")
    raise AttributeError(f"module 'vibe_rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])

"""Fast, correct reinforcement learning on JAX and Gymnasium environments."""

from typing import TYPE_CHECKING

from vibe_rl.gymnasium_ids import register_with_gymnasium
from vibe_rl.lazy import lazy_exports
from vibe_rl.version import __version__ as __version__

if TYPE_CHECKING:
    from vibe_rl.accel.switch import plain_jax
    from vibe_rl.policy import Policy, load_policy
    from vibe_rl.training import TrainResult, train

__all__ = ["Policy", "TrainResult", "load_policy", "plain_jax", "train"]

# These import JAX, which takes a second, so each is loaded on first use.
_EXPORTS = {
    "accel.switch": ("plain_jax",),
    "policy": ("Policy", "load_policy"),
    "training": ("TrainResult", "train"),
}
_SUBMODULES = (
    *("algorithms", "blocking", "checkpoint", "configs", "env", "errors", "experiments", "export"),
    *("fusion", "metrics", "nn", "plotting", "run_dir", "runner", "sb3", "schedule"),
    *("seeding", "sharding"),
)
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS, _SUBMODULES)

register_with_gymnasium()

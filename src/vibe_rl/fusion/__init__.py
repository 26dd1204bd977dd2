"""The configs, entry points and callbacks of the FUSION simulator, on this library's own."""

from typing import TYPE_CHECKING

from vibe_rl.lazy import lazy_exports

if TYPE_CHECKING:
    from vibe_rl.fusion import workflow_runner
    from vibe_rl.fusion.callbacks import (
        BlockingRateCallback,
        EpisodicRewardCallback,
        LearnRateEntCallback,
    )
    from vibe_rl.fusion.environments import SimEnv, UnifiedSimEnv, create_environment, load_config
    from vibe_rl.fusion.workflow_runner import train_rl_agent

__all__ = [
    "BlockingRateCallback",
    "EpisodicRewardCallback",
    "LearnRateEntCallback",
    "SimEnv",
    "UnifiedSimEnv",
    "create_environment",
    "load_config",
    "train_rl_agent",
    "workflow_runner",
]

# Each loads on first use, because `run_train` has settings to make before JAX is imported.
_EXPORTS = {
    "callbacks": ("BlockingRateCallback", "EpisodicRewardCallback", "LearnRateEntCallback"),
    "environments": ("SimEnv", "UnifiedSimEnv", "create_environment", "load_config"),
    "workflow_runner": ("train_rl_agent",),
}
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS, ["workflow_runner"])

"""The configs, entry points and callbacks of the FUSION simulator, on this library's own."""

import importlib
from typing import TYPE_CHECKING, Any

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
_HOMES = {
    "BlockingRateCallback": "callbacks",
    "EpisodicRewardCallback": "callbacks",
    "LearnRateEntCallback": "callbacks",
    "SimEnv": "environments",
    "UnifiedSimEnv": "environments",
    "create_environment": "environments",
    "load_config": "environments",
    "train_rl_agent": "workflow_runner",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "workflow_runner":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Many runs at once: seeds, comparisons and searches. Only training imports JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vibe_rl.experiments.comparison import Comparison, compare
    from vibe_rl.experiments.jobs import RunResult
    from vibe_rl.experiments.seeds import train_many, train_seeds
    from vibe_rl.experiments.tuning.search import SearchResult, tune

__all__ = [
    "Comparison",
    "RunResult",
    "SearchResult",
    "compare",
    "train_many",
    "train_seeds",
    "tune",
]

_HOMES = {
    "Comparison": "comparison",
    "compare": "comparison",
    "RunResult": "jobs",
    "SearchResult": "tuning.search",
    "tune": "tuning.search",
    "train_many": "seeds",
    "train_seeds": "seeds",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

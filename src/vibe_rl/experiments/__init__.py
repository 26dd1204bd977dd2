"""Many runs at once: seeds, comparisons and searches. Only training imports JAX."""

from typing import TYPE_CHECKING

from vibe_rl.lazy import lazy_exports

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

_EXPORTS = {
    "comparison": ("Comparison", "compare"),
    "jobs": ("RunResult",),
    "seeds": ("train_many", "train_seeds"),
    "tuning.search": ("SearchResult", "tune"),
}
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)

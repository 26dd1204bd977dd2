"""Named configs: tuned ones for an environment, and general ones for an algorithm."""

from vibe_rl.algorithms.registry import ALGORITHMS
from vibe_rl.configs.presets.general import GENERAL, runner_for
from vibe_rl.configs.presets.optical import OPTICAL
from vibe_rl.configs.presets.platformer import PLATFORMER
from vibe_rl.configs.presets.tuned import TUNED
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

PRESETS = TUNED | OPTICAL | PLATFORMER | GENERAL
"""For the name of each preset, a line that describes it and its `TrainConfig`."""


def all_presets() -> dict[str, tuple[str, TrainConfig]]:
    """`PRESETS`, and the defaults of each algorithm that the user has registered."""
    return PRESETS | {
        name: (algorithm.summary, TrainConfig(algo=algorithm.config(), runner=runner_for(100_000)))
        for name, algorithm in ALGORITHMS.items()
        if name not in GENERAL
    }


def preset(name: object) -> TrainConfig:
    known = all_presets()
    if not isinstance(name, str) or name not in known:
        raise UsageError(f"There is no preset {name!r}. {suggestion(str(name), known)}")
    return known[name][1]

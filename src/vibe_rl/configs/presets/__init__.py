"""Named configs: tuned ones for an environment, and general ones for an algorithm."""

import dataclasses

from vibe_rl.algorithms.registry import ALGORITHMS, BUILT_IN, Algorithm, built_in_parent
from vibe_rl.configs.presets import auto
from vibe_rl.configs.presets.atari import ATARI
from vibe_rl.configs.presets.general import GENERAL, runner_for
from vibe_rl.configs.presets.optical import OPTICAL
from vibe_rl.configs.presets.platformer import PLATFORMER
from vibe_rl.configs.presets.tuned import TUNED
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

PRESETS = TUNED | OPTICAL | PLATFORMER | ATARI | GENERAL
"""For the name of each preset, a line that describes it and its `TrainConfig`."""


def all_presets() -> dict[str, tuple[str, TrainConfig]]:
    """`PRESETS`, and a general preset for each algorithm that the user has registered."""
    own = (algorithm for algorithm in ALGORITHMS.values() if algorithm not in BUILT_IN)
    return PRESETS | {algorithm.name: (algorithm.summary, _general(algorithm)) for algorithm in own}


def summaries() -> dict[str, str]:
    """A line for each name that `train` takes."""
    return {auto.NAME: auto.SUMMARY} | {name: line for name, (line, _) in all_presets().items()}


def is_auto(name: object) -> bool:
    """The first release left this name to users' algorithms, so such a one comes first."""
    return name == auto.NAME and name not in ALGORITHMS


def for_subclass(config: TrainConfig, algorithm: Algorithm) -> TrainConfig:
    """`config` for a subclass of its algorithm. A field that is redefined keeps its default."""
    theirs = dataclasses.fields(config.algo)
    kept = (field.name for field in dataclasses.fields(algorithm.config) if field in theirs)
    algo = algorithm.config(**{name: getattr(config.algo, name) for name in kept})
    return dataclasses.replace(config, algo=algo)


def _general(algorithm: Algorithm) -> TrainConfig:
    if parent := built_in_parent(algorithm.agent):
        return for_subclass(GENERAL[parent.name][1], algorithm)
    return TrainConfig(algo=algorithm.config(), runner=runner_for(100_000))


def preset(name: object) -> TrainConfig:
    known = all_presets()
    if not isinstance(name, str) or name not in known:
        raise UsageError(f"There is no preset {name!r}. {suggestion(str(name), summaries())}")
    return known[name][1]

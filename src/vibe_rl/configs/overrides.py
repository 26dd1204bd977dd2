"""Lays settings from files, flags and dicts over a config. Every source comes through here."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from vibe_rl.algorithms.registry import algorithm_named, algorithm_of
from vibe_rl.configs.presets import PRESETS, preset
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.nn.encoders import HOW_TO_PASS
from vibe_rl.options import convert, field_types, suggestion
from vibe_rl.run_dir import RunDir

RunPath = str | os.PathLike[str] | None

# These follow the budget, in proportion, unless they are set too.
_SCALED = (
    "runner.log_interval",
    "runner.eval_every",
    "runner.checkpoint_interval",
    "algo.epsilon_decay_steps",
)
# Keys of a config file that describe the file, or choose what its settings are laid over.
_HEADER = ("format_version", "library_version", "eval_env", "encoder", "preset", "algorithm")


def resolve(
    name: str | None,
    sources: Sequence[Mapping[str, Any]],
    run_dir: RunPath = None,
    *,
    encoder: bool = False,
) -> tuple[str, TrainConfig]:
    """A name for the run, and the config from the preset `name` and `sources`. Later ones win.

    `encoder` says whether the caller has one, which a source may call for but never supplies.
    """
    settings: dict[str, Any] = {}
    for source in sources:
        layer = dotted(source)
        if "library_version" in layer:  # Repeating a run must not share that run's checkpoints.
            layer.pop("runner.checkpoint_dir", None)
        settings |= layer
    header = {key: settings.pop(key) for key in _HEADER if key in settings}
    if header.get("encoder") and not encoder:
        raise UsageError(f"The config is for the encoder {header['encoder']!r:.60}. {HOW_TO_PASS}")
    name = name or header.get("preset")
    if name is not None:
        base = preset(name)
    elif "algorithm" not in header:
        raise UsageError(f"Name a preset, or an algorithm in the config. {suggestion('', PRESETS)}")
    elif "library_version" in header:
        # A run's own config.json: fields added since then keep their plain defaults.
        base = TrainConfig(algo=algorithm_named(header["algorithm"]).config())
    else:
        base = preset(algorithm_named(header["algorithm"]).name)
    algorithm = algorithm_of(base.algo).name
    if algorithm_named(header.get("algorithm", algorithm)).name != algorithm:
        raise UsageError(f"The config is for {header['algorithm']}, but {name} is {algorithm}.")
    config = override(base, settings, run_dir=run_dir)
    return (name if name and base.env_id == config.env_id != "" else run_name(config)), config


def override(
    base: TrainConfig, settings: Mapping[str, Any], *, scale: bool = True, run_dir: RunPath = None
) -> TrainConfig:
    """`base` with `settings`, whose keys are nested or dotted and whose values may be text.

    When the run in `run_dir` is being resumed, the fields that follow the budget keep its values.
    """
    settings = dotted(settings)
    known = field_kinds(base)
    for key in settings:
        if key not in known and not key.startswith("env_kwargs."):
            hint = suggestion(key, known, listing=False)
            name = algorithm_of(base.algo).name
            raise UsageError(f"{name} has no setting {key}. {hint or 'See train --help.'}")
    resuming = convert(settings.get("runner.resume", base.runner.resume), bool, "runner.resume")
    if scale and resuming and run_dir is not None and RunDir.at(run_dir).config_path.is_file():
        earlier = dotted(RunDir.at(run_dir).load_config())
        settings = {
            key: earlier[key] for key in _SCALED if key in earlier and key in known
        } | settings
    if scale and "runner.total_timesteps" in settings:
        budget = convert(settings["runner.total_timesteps"], int, "runner.total_timesteps")
        for key in _SCALED:
            section, field = key.split(".")
            if old := getattr(getattr(base, section), field, 0):
                settings.setdefault(key, max(1, old * budget // base.runner.total_timesteps))

    def part(section: str) -> dict[str, Any]:
        prefix = f"{section}."
        return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}

    runner = dataclasses.replace(base.runner, **part("runner"))
    return TrainConfig(
        settings.get("env_id", base.env_id),
        dataclasses.replace(base.algo, **part("algo")),
        runner,
        base.env_kwargs | part("env_kwargs"),
    )


def dotted(source: Mapping[str, Any]) -> dict[str, Any]:
    """`{"algo": {"lr": 1}}` as `{"algo.lr": 1}`. Only an environment's options keep their case."""
    if not isinstance(source, Mapping):
        raise UsageError(f"Settings come in a dict, but these are {source!r:.60}.")
    flat = {}
    for key, value in source.items():
        section, dot, field = str(key).partition(".")
        section = _plain(section)
        if dot or section not in ("algo", "runner", "env_kwargs"):
            entries = {field: value}
        elif isinstance(value, Mapping):
            dot, entries = ".", dict(value)
        else:
            raise UsageError(f"{section} must hold settings by name, but is {value!r:.60}.")
        for name, item in entries.items():
            flat[section + dot + (str(name) if section == "env_kwargs" else _plain(name))] = item
    return flat


def field_kinds(config: TrainConfig) -> dict[str, Any]:
    """The type of every dotted key that `config` takes, apart from the environment's options."""
    return {"env_id": str} | {
        f"{part.section}.{name}": kind
        for part in (config.algo, config.runner)
        for name, kind in field_types(type(part)).items()
    }


def run_name(config: TrainConfig) -> str:
    """The preset that `config` is, or its algorithm and environment."""
    for name, (_, known) in PRESETS.items():
        if known.env_id and (known.env_id, known.algo) == (config.env_id, config.algo):
            return name
    env = config.env_id.rpartition(":")[2]
    return algorithm_of(config.algo).name + (f"_{env}" if env else "")


def _plain(name: object) -> str:
    return str(name).strip().lower().replace("-", "_")

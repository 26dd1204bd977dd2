"""Lays settings from files, variables, flags and dicts over a config. All come through here."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vibe_rl.algorithms.registry import algorithm_named, algorithm_of
from vibe_rl.configs.lasting import as_begun
from vibe_rl.configs.layers import (
    ENV_SETTINGS,
    HEADER,
    OPTION_SECTIONS,
    SECTIONS,
    Table,
    check_version,
    dotted,
    placed,
)
from vibe_rl.configs.presets import PRESETS, for_subclass, is_auto, preset
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.situation import chosen_config
from vibe_rl.configs.train_config import TrainConfig, check_option, env_setting, stated_env_settings
from vibe_rl.configs.zoo.file import algorithm_in_name, is_zoo, zoo_layers
from vibe_rl.configs.zoo.sb3_arguments import native_name
from vibe_rl.configs.zoo.sb3_names import RENAMED
from vibe_rl.configs.zoo.section import THEIR_DEFAULT, Translated
from vibe_rl.configs.zoo.warm_start import sb3_source, source_layer
from vibe_rl.env.file_options import with_texts
from vibe_rl.env.suites import stored_id
from vibe_rl.errors import UsageError
from vibe_rl.files import RunPath
from vibe_rl.nn.encoders import HOW_TO_PASS
from vibe_rl.options import checked, closest, convert, field_types
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.counts import latest_metadata

log = logging.getLogger("vibe_rl")

_BUDGET = "runner.total_timesteps"
# These follow the budget, in proportion, unless they are set too.
_SCALED = (
    "runner.log_interval",
    "runner.eval_every",
    "runner.checkpoint_interval",
    "algo.epsilon_decay_steps",
)


class Resolved(NamedTuple):
    name: str  # For the run.
    config: TrainConfig
    origins: dict[str, str]  # Where the value of each dotted key comes from.


def resolve(
    name: str | None,
    sources: Sequence[Mapping[str, Any]],
    run_dir: RunPath = None,
    *,
    encoder: bool = False,
    optimizer: bool = False,
    **objects: Any,
) -> Resolved:
    """The config from the preset `name` and `sources`. Later ones win.

    `encoder` and `optimizer` say whether the caller has one. A source may call for either, but
    never supplies it. `objects` tell `auto` what else the caller has: see `chosen_config`.
    """
    zoos = [source for source in sources if isinstance(source, Table) and is_zoo(source)]
    if len(zoos) > 1:
        raise UsageError(f"{zoos[0].source} and {zoos[1].source} are both Zoo files. Give one.")
    zoo = zoos[0] if zoos else None
    layers = [Table() if source is zoo else dotted(source) for source in sources]
    header = _take_header(layers)
    if header.get("encoder") and not encoder:
        raise UsageError(f"The config is for the encoder {header['encoder']!r:.60}. {HOW_TO_PASS}")
    if header.get("custom_optimizer") and not optimizer:
        raise UsageError(
            "The config is for an Optax optimiser of your own, which no file holds. Pass it to "
            "vibe_rl.train as optimizer=..., with runner.resume set to continue a run."
        )
    if zoo and name is None and not {"preset", "algorithm"} & header.keys():
        header.put("algorithm", algorithm_in_name(zoo), zoo.source)
    # A run's own config, or a Zoo file, already has every setting.
    whole = zoo or "library_version" in header
    model = None if whole else sb3_source(layers, objects.get("init_from"))
    if model and (is_auto(name) if name else not {"preset", "algorithm"} & header.keys()):
        name = native_name(model[1].algorithm)

    def auto() -> TrainConfig:
        if zoo:
            raise UsageError(f"{zoo.source} is for one algorithm. Name that in place of auto.")
        return _resumed_choice(layers, run_dir) or chosen_config(layers, **objects)

    name, base, label = _start(name, header, auto)
    if zoo:
        position = next(at for at, source in enumerate(sources) if source is zoo)
        base, layers = _with_zoo(base, layers, zoo, position)
    if model:
        layers = [source_layer(*model, algorithm_of(base.algo).name, field_kinds(base)), *layers]
    config, origins = _lay(base, layers, scale=True, run_dir=run_dir)

    plain = flattened(TrainConfig(algo=type(base.algo)()))
    for key, value in flattened(base).items():
        changed = (key not in plain or value != plain[key]) and not (zoo and key in _SCALED)
        origins.setdefault(key, label if changed else "default")
    origins["algorithm"] = header.places.get("algorithm", label)
    keeps_name = name and base.env_id == config.env_id != ""
    return Resolved(name if name and keeps_name else run_name(config), config, origins)


def override(
    base: TrainConfig, *sources: Mapping[str, Any], scale: bool = True, run_dir: RunPath = None
) -> TrainConfig:
    """`base` with `sources`, whose keys are nested or dotted and whose values may be text.

    When the run in `run_dir` is being resumed, the fields that follow the budget keep its values.
    """
    return _lay(base, [dotted(source) for source in sources], scale=scale, run_dir=run_dir)[0]


def resumed(
    run: RunDir, record: Mapping[str, Any], settings: Mapping[str, Any], *, encoder: bool
) -> tuple[str, TrainConfig]:
    """The name and the config that continue `run`, from its `record` and the user's `settings`.

    No `VIBE_RL_*` variable applies: the run has its own settings, whichever shell resumes it.
    """
    name, config, _ = resolve(None, [record], encoder=encoder)
    if place := dotted(record).get("runner.checkpoint_dir"):
        settings = {"runner.checkpoint_dir": run / str(place), **settings}
    return name, override(config, {**settings, "runner.resume": True}, scale=False)


def flattened(config: TrainConfig) -> dict[str, Any]:
    """Every setting of `config` under its dotted key."""
    values = {"env_id": config.env_id, **stated_env_settings(config)}
    for section in OPTION_SECTIONS:
        values |= {f"{section}.{name}": x for name, x in getattr(config, section).items()}
    for part in (config.algo, config.runner):
        values |= {
            f"{part.section}.{name}": getattr(part, name) for name in field_types(type(part))
        }
    return values


def field_kinds(config: TrainConfig) -> dict[str, Any]:
    """The type of every dotted key that `config` takes, apart from the environment's options."""
    return dict.fromkeys(ENV_SETTINGS, str) | {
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


def _take_header(layers: Sequence[Table]) -> Table:
    header = Table()
    for layer in layers:
        check_version(layer)
        left_out = {"eval_env": "no file holds an environment. Pass eval_env=... in Python"}
        if "library_version" in layer:
            if "env_id" in layer:
                layer["env_id"] = stored_id(layer["env_id"], layer.get("environment"))
            left_out["runner.checkpoint_dir"] = "a repeat must not share the run's checkpoints"
        for key, reason in left_out.items():
            # Only a file has places. The record of a run that is being resumed needs no warning.
            if layer.pop(key, None) and key in layer.places:
                log.warning("%s: %s is left out, as %s.", layer.places[key], key, reason)
        if "env_files" in layer:  # These stand in for the paths of this source, and of no other.
            options = {key: x for key, x in layer.items() if key.startswith(OPTION_SECTIONS)}
            with placed(layer.places.get("env_files")):
                layer.update(with_texts(options, layer.pop("env_files")))
            layer.pop("environment", None)  # A description, which is only ever compared.
        for key in HEADER:
            if key in layer:
                header.places.pop(key, None)
                value = layer.pop(key)
                value = value.strip() if isinstance(value, str) else value
                header.put(key, value, layer.places.get(key))
    return header


def _start(
    name: str | None, header: Table, auto: Callable[[], TrainConfig]
) -> tuple[str | None, TrainConfig, str]:
    """The preset's name if there is one, the config to lay settings over, and what to call it."""
    requested = None
    if "algorithm" in header:
        with placed(header.places.get("algorithm")):
            requested = algorithm_named(header["algorithm"])
    if name is None and header.get("preset") is not None:
        name = str(header["preset"]).lower()
        with placed(header.places.get("preset")):
            if not is_auto(name):
                preset(name)
    elif header.get("preset") is not None and str(header["preset"]).lower() != name:
        place, written = header.origin("preset"), str(header["preset"])
        log.warning("%s: the preset %.60s is left out, as %s is named too.", place, written, name)
    if name is not None:
        base = auto() if is_auto(name) else preset(name)
        found = algorithm_of(base.algo)
        if requested is None or requested == found:
            return name, base, f"preset {name}"
        if not issubclass(requested.agent, found.agent):
            with placed(header.places.get("algorithm")):
                raise UsageError(
                    f"The config is for {header['algorithm']}, but {name} is {found.name}."
                )
        return None, for_subclass(base, requested), f"preset {name}"
    if requested is None:
        raise UsageError("Name a preset, or an algorithm in the config. vibe-rl list shows them.")
    if "library_version" in header:
        # A run's own config.json: fields added since then keep their plain defaults.
        return None, TrainConfig(algo=requested.config()), "default"
    return None, preset(requested.name), f"preset {requested.name}"


def _resumed_choice(layers: Sequence[Table], run_dir: RunPath) -> TrainConfig | None:
    """A run that is resumed keeps what `auto` chose for it, whatever its new budget."""
    settings = {key: value for layer in layers for key, value in layer.items()}
    if not convert(settings.get("runner.resume", False), bool, "runner.resume"):
        return None
    place = convert(settings.get("runner.checkpoint_dir"), str | None, "runner.checkpoint_dir")
    if not (record := _stored_config(run_dir, place)):
        return None
    begun = resolve(None, [{"library_version": "", **record}], encoder=True, optimizer=True).config
    return TrainConfig(begun.env_id, begun.algo, begun.runner)


def _with_zoo(
    base: TrainConfig, layers: list[Table], zoo: Table, position: int
) -> tuple[TrainConfig, list[Table]]:
    """A Zoo section is tuned against Stable-Baselines3's defaults, so they replace the preset's."""
    env_id, budget = base.env_id, None
    for at, layer in enumerate(layers):
        if "env_id" in layer:
            with placed(layer.places.get("env_id")):
                env_id = convert(layer["env_id"], str, "env_id")
        if _BUDGET in layer and at > position:
            with placed(layer.places.get(_BUDGET)):
                budget = checked(RunnerConfig, "total_timesteps", layer[_BUDGET], _BUDGET)
    algorithm = algorithm_of(base.algo)
    defaults, settings = zoo_layers(zoo, algorithm.name, env_id, budget)
    runner = runner_for(RunnerConfig.total_timesteps)
    base = dataclasses.replace(base, algo=algorithm.config(), runner=runner)
    return base, [defaults, *layers[:position], settings, *layers[position + 1 :]]


def _lay(
    base: TrainConfig, layers: Sequence[Table], *, scale: bool, run_dir: RunPath
) -> tuple[TrainConfig, dict[str, str]]:
    """The config, and the origin of each value that does not come from `base`."""
    known = field_kinds(base)
    settings: dict[str, Any] = {}
    origins: dict[str, str] = {}
    translated: set[str] = set()
    for layer in layers:
        for key, value in layer.items():
            with placed(layer.places.get(key)):
                settings[key] = _typed(base, known, key, value)
            origins[key] = layer.origin(key)
            (translated.add if isinstance(layer, Translated) else translated.discard)(key)

    def unless_set(key: str, value: Any, origin: str) -> None:
        if key in known and key not in settings:
            settings[key], origins[key] = value, origin

    resuming = settings.get("runner.resume", base.runner.resume)
    if scale and resuming and run_dir is not None and RunDir.at(run_dir).config_path.is_file():
        earlier = dotted(RunDir.at(run_dir).load_config())
        for key in earlier.keys() & set(_SCALED):
            unless_set(key, earlier[key], "the run being resumed")
    if scale and settings.get(_BUDGET, base.runner.total_timesteps) != base.runner.total_timesteps:
        for key in _SCALED:
            section, field = key.split(".")
            if old := getattr(getattr(base, section), field, 0):
                new = max(1, old * settings[_BUDGET] // base.runner.total_timesteps)
                unless_set(key, new, "scaled with the budget")

    def part(section: str) -> dict[str, Any]:
        prefix = f"{section}."
        return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}

    if resuming:
        checkpoints = settings.get("runner.checkpoint_dir", base.runner.checkpoint_dir)
        record = _stored_config(run_dir, checkpoints)
        for key, value in as_begun(vars(base.algo) | part("algo"), record).items():
            if key in translated or origins.get(key, THEIR_DEFAULT) == THEIR_DEFAULT:
                settings[key], origins[key] = value, "the run being resumed"

    config = TrainConfig(
        algo=dataclasses.replace(base.algo, **part("algo")),
        runner=dataclasses.replace(base.runner, **part("runner")),
        **{name: settings.get(name, getattr(base, name)) for name in ENV_SETTINGS},
        **{section: getattr(base, section) | part(section) for section in OPTION_SECTIONS},
    )
    return config, origins


def _stored_config(run_dir: RunPath, checkpoints: str | None) -> Mapping[str, Any]:
    """That of the run which a resume would continue. It is empty if there is none."""
    if run_dir is not None and RunDir.at(run_dir).config_path.is_file():
        return RunDir.at(run_dir).load_config()
    return latest_metadata(Path(checkpoints)).get("config", {}) if checkpoints else {}


def _typed(base: TrainConfig, known: Mapping[str, Any], key: str, value: Any) -> Any:
    """One value, checked while it is still known where it was written."""
    section, dot, field = key.partition(".")
    if section in OPTION_SECTIONS and dot:
        check_option(key, value)
        return value
    if key not in known:
        nearest = _nearest(key, list(known))
        hint = f"Did you mean {nearest}?" if nearest else "See train --help."
        raise UsageError(f"{algorithm_of(base.algo).name} has no setting {key:.60}. {hint}")
    if key in ENV_SETTINGS:
        return env_setting(key, value)
    return checked(type(getattr(base, section)), field, value, key)


def _nearest(key: str, known: list[str]) -> str | None:
    """The right name in another section comes first, and then Stable-Baselines3's name for it."""
    field = key.rpartition(".")[2]
    by_field = {name.rpartition(".")[2]: name for name in reversed(known)}
    theirs = RENAMED | {"n_timesteps": _BUDGET, "n_envs": by_field["num_envs"], "env": "env_id"}
    by_field |= {name: ours for name, ours in theirs.items() if ours in known}
    if "." not in key:
        by_field |= {name: name for name in (*SECTIONS, "preset", "algorithm") if name != key}
    return by_field.get(closest(field, by_field) or "")

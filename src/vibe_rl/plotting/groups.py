"""Groups the runs that differ in nothing but the seed, and names the groups."""

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from vibe_rl.plotting.runs import Run
from vibe_rl.run_dir.config_file import with_later_settings

# These say how a run is watched and stored, and not what it learns or how that is scored.
_INCIDENTAL = {"format_version", "library_version", "seed"} | {
    f"runner.{name}"
    for name in (
        *("seed", "eval_every", "log_interval", "subprocess_envs", "resume", "overwrite"),
        *("checkpoint_dir", "checkpoint_interval", "max_checkpoints", "keep_period"),
        *("env_processes", "plot", "video", "tensorboard", "wandb", "wandb_project"),
    )
}
_MAX_SETTINGS_IN_NAME = 3


def training_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a config.json that shape the run, under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in with_later_settings(config).items():
        if key == "environment":  # It follows from the settings, and older runs lack it.
            continue
        if key == "env_files" and isinstance(value, dict):
            flat |= _checksums(config.get("env_kwargs"), value)
        elif isinstance(value, dict):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    if isinstance(source := flat.get("runner.init_from"), str):  # Each seed may have its own.
        flat["runner.init_from"] = re.sub(r"\bseed_\d+\b", "seed_*", source)
    return {key: value for key, value in flat.items() if key not in _INCIDENTAL}


def _checksums(options: Any, texts: dict[str, Any]) -> dict[str, str]:
    """Two runs that read one path may have found different files there."""
    return {
        f"env_files.{name}_checksum": hashlib.sha256(json.dumps(texts[path]).encode()).hexdigest()[
            :8
        ]
        for name, path in (options.items() if isinstance(options, dict) else ())
        if isinstance(path, str) and path in texts
    }


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose values differ. A field that only some algorithms have is no difference."""
    keys = dict.fromkeys(key for one in settings for key in one)

    def values(key: str) -> set[str]:
        having = (one for one in settings if key in one or not key.startswith("algo."))
        return {json.dumps(one.get(key), sort_keys=True) for one in having}

    return [key for key in keys if len(values(key)) > 1]


def format_setting(value: Any) -> str:
    """A setting's value, much as a flag takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(format_setting, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def group_by_config(runs: list[Run]) -> dict[str, list[Run]]:
    """The runs under each group's name. Runs without a config go by their directory's name."""
    found: dict[str, list[Run]] = {}
    for run in runs:
        # A setting that is none equals one that an older version did not write.
        given = {
            key: value for key, value in training_settings(run.config).items() if value is not None
        }
        found.setdefault(json.dumps(given or run.name, sort_keys=True), []).append(run)
    groups = list(found.values())
    return dict(zip(_names(groups), groups, strict=True))


def _names(groups: list[list[Run]]) -> list[str]:
    """The directory's name where that tells a group from the rest, and otherwise its settings."""
    folders = [{run.name for run in group} for group in groups]
    uses = Counter(name for names in folders for name in names)
    settings = [training_settings(group[0].config) for group in groups]

    @functools.cache
    def distinguishing(algorithm: str) -> list[str]:
        alike = [other for other in settings if str(other.get("algorithm")) == algorithm]
        return differing(alike)[:_MAX_SETTINGS_IN_NAME]

    names = []
    for group, own, group_settings in zip(groups, folders, settings, strict=True):
        name = (
            group[0].name if len(own) == 1 else str(group_settings.get("algorithm", group[0].name))
        )
        if len(own) > 1 or uses[name] > 1:
            keys = distinguishing(str(group_settings.get("algorithm")))
            name += "".join(
                f" {key.rpartition('.')[2]}={format_setting(group_settings.get(key))}"
                for key in keys
            )
        names.append(name)
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} #{at + 1}" for at, name in enumerate(names)]

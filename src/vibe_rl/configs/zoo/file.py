"""The hyperparameter files of RL Baselines3 Zoo: a section for each environment."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from vibe_rl.configs.layers import HEADER, SECTIONS, Table, plain_name
from vibe_rl.configs.zoo.atari import is_atari
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS, native_name
from vibe_rl.configs.zoo.section import REFUSED, Section
from vibe_rl.env.registry import registered_ids
from vibe_rl.errors import UsageError
from vibe_rl.options import listed, suggestion

log = logging.getLogger("vibe_rl")

# FUSION's files have the same shape, with a section for the simulator that an INI file describes.
_FUSION_HEADINGS = ("simenv", "unifiedsimenv")
_SERVED = list(dict.fromkeys(map(native_name, SB3_DEFAULTS)))


def is_zoo(document: Mapping[str, Any]) -> bool:
    """Whether a file has sections for environments, and none of our own keys."""
    if not isinstance(document, Table):
        return False
    native_keys = {*SECTIONS, *HEADER, "env_id"} - {"format_version"}
    if any(plain_name(key.partition(".")[0]) in native_keys for key in document):
        return False
    return any(
        re.search(r"(?i)^default$|-v\d+$", name)
        or is_fusion_heading(name)
        or {"n_timesteps", "policy"} & set(map(plain_name, section))
        for name, section in document.items()
        if isinstance(section, Table)
    )


def is_fusion_heading(name: str) -> bool:
    return name.lower() in _FUSION_HEADINGS


def algorithm_in_name(document: Table) -> str:
    """Zoo names a file after its algorithm, and says it nowhere else."""
    stem = re.sub(r"qr[-_]dqn", "qrdqn", Path(document.source).stem.lower())
    found = SB3_DEFAULTS.keys() & set(re.split(r"[^a-z0-9]+", stem))
    if len(found) != 1:
        raise UsageError(
            f"{document.source} is a Zoo file, and its name does not say the algorithm. Name one "
            f"of {', '.join(_SERVED)}, as in train ppo --config FILE.{_needs_ini(document)}"
        )
    return found.pop()


def zoo_layers(
    document: Table, algorithm: str, env_id: str, budget: int | None
) -> tuple[Table, Table]:
    """Stable-Baselines3's defaults for what the section leaves out, and what it does set.

    `budget` is what a later source makes of the budget, if anything. Exploration follows it.
    """
    if algorithm not in SB3_DEFAULTS:
        known = ", ".join(_SERVED)
        raise UsageError(f"{document.source} is a Zoo file, which serves {known}, not {algorithm}.")
    name = _section_name(document, env_id)
    section = Section(document, name, algorithm, env_id)
    if not env_id and name.lower() != "default":
        section.settings.put("env_id", name, document.origin(name))

    # Everything that stands in the way is named at once, so that one edit is enough.
    problems = [
        f"{section.place(key)}: {key} is not supported, as a file never imports code "
        f"({_named(section.values[key]):.200}). {fix}"
        for key, fix in REFUSED.items()
        if section.values.get(key)
    ]
    try:
        section.read(budget)
    except UsageError as error:
        problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    values = (key for key, value in document.items() if not isinstance(value, Table | None))
    if stray := [key for key in values if key != "format_version"]:
        place = document.origin(stray[0])
        log.warning("%s: ignoring %s, outside every section. Indent it.", place, listed(stray))
    for key, notice in section.notices:
        log.warning("%s: %s", section.place(key), notice)
    return section.defaults, section.settings


def _section_name(document: Table, env_id: str) -> str:
    names = {name.lower(): name for name in document if name != "format_version"}
    if not env_id:
        if len(names) == 1:
            (name,) = names.values()
            if is_fusion_heading(name) and name not in {*gymnasium.registry, *registered_ids()}:
                raise UsageError(f"There is no environment {name}.{_needs_ini(document)}")
            return name
        raise UsageError(
            f"{document.source} has a section for each environment. Choose one with --env-id, "
            f"or env=... in Python.{_needs_ini(document)}"
        )
    bare = env_id.rpartition(":")[2]
    atari = ["atari"] if is_atari(bare) else []
    for candidate in (env_id, bare, *atari):
        if candidate in document or candidate.lower() in names:
            return candidate if candidate in document else names[candidate.lower()]
    missing = f"{document.source} has no section for {env_id}"
    if "default" not in names:
        hint = suggestion(bare, names.values(), listing=False) or "Add one."
        raise UsageError(f"{missing}, and no default.{_needs_ini(document) or f' {hint}'}")
    log.warning("%s. Using its default section.", missing)
    return names["default"]


def _needs_ini(document: Table) -> str:
    """Advice with a space in front, for a file that looks like FUSION's. Otherwise it is empty."""
    if not any(map(is_fusion_heading, document)):
        return ""
    return (
        " FUSION's hyperparameters need its INI file too, which describes the network: "
        f"train --config config.ini --config {document.source}"
    )


def _named(value: Any) -> str:
    """The paths in a list of wrappers or callbacks, without their arguments."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(str(next(iter(x), "") if isinstance(x, dict) else x) for x in items)

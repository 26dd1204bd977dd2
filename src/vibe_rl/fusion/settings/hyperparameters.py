"""FUSION's YAML files: one section in the shape of RL Baselines3 Zoo's, under `SimEnv`."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from vibe_rl.configs.formats.documents import read_document
from vibe_rl.configs.layers import Table, placed, plain_name
from vibe_rl.configs.zoo import file as zoo
from vibe_rl.configs.zoo.section import Section
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings.config import SimDict
from vibe_rl.options import convert

log = logging.getLogger("vibe_rl")

_FOLDERS = (".", "hyperparams", "fusion/configs/hyperparams", "sb3_scripts/yml")
_CHANGE_NO_RESULT = (
    "verbose",
    "device",
    "stats_window_size",
    "_init_setup_model",
    "torch_deterministic",
)
_CODE = ("callback", "env_wrapper", "vec_env_wrapper")


class Hyperparameters(NamedTuple):
    defaults: Table  # Stable-Baselines3's, for what the file leaves out.
    settings: Table
    budget: int
    notices: list[str]
    unused: list[str]  # The keys that change no result.


def is_hyperparameters(document: Table) -> bool:
    return any(map(zoo.is_fusion_heading, document)) or zoo.is_zoo(document)


def named_algorithm(document: Table) -> str | None:
    try:
        return zoo.algorithm_in_name(document)
    except UsageError:
        return None


def file_for(sim_dict: SimDict, given: Sequence[Table]) -> Table | None:
    """The file that was given, or that the config names, or that FUSION would have read."""
    key = "hyperparams_path"
    if len(given) > 1:
        raise UsageError(f"{given[0].source} and {given[1].source} are for one run. Give one.")
    if given:
        return given[0]
    if sim_dict[key]:
        with placed(sim_dict.place(key)):
            return read_document(sim_dict.find(key) or sim_dict[key])
    name = f"{sim_dict['path_algorithm']}_{sim_dict['network']}.yml"
    for folder in _FOLDERS:
        # Only a folder of FUSION's own is looked for above the config.
        path = sim_dict.find(key, f"{folder}/{name}", above="/" in folder)
        if path:
            log.info("Reading hyperparameters from %s.", path)
            return read_document(path)
    return None


def read_hyperparameters(
    document: Table, algorithm: str, requests: int, budget: int | None
) -> Hyperparameters:
    """As in FUSION, a run ends after `requests` or `n_timesteps`. A given `budget` beats both."""
    name = _heading(document)
    section, kept, notices = document[name], Table(document.source), []
    if not isinstance(section, Table):
        raise UsageError(f"{document.origin(name)}: {name:.60} must hold settings by name.")
    limit, board, unused = requests, None, []
    for other in (key for key in document if key not in (name, "format_version")):
        notices.append(f"{document.origin(other)}: {other:.60}: only what is under {name} is read.")
    for written, value in section.items():
        key, place = plain_name(written), section.origin(written)
        if key == "n_timesteps" and value is not None:
            with placed(place):
                if (steps := convert(value, int, key)) < 1:
                    raise UsageError(f"{key} must be at least 1, but is {steps}.")
            limit = min(limit, steps)
            if steps != requests and budget is None:
                notices.append(
                    f"{place}: {key} = {steps}: a run ends after {limit:,} requests, the smaller "
                    "of this and max_iters times num_requests. What moves over the budget, as by "
                    "exploration_fraction, follows that length."
                )
        elif key == "tensorboard_log":
            board = place if value else None
        elif key in _CODE:
            notices += [f"{place}: {key}: a file never imports code."] if value else []
        elif key in _CHANGE_NO_RESULT:
            unused.append(key)
        else:
            kept.put(key, value, place)
    single = Table(document.source)
    single.put(name, kept, document.origin(name))
    # Not `zoo_layers`, which logs a warning for each of the notices.
    read = Section(single, name, algorithm)
    read.read(budget or limit)
    notices += [f"{read.place(key)}: {notice}" for key, notice in read.notices]
    if board:
        read.settings.put("runner.tensorboard", True, board)
        notices.append(f"{board}: tensorboard_log: the events go into each run's directory.")
    return Hyperparameters(read.defaults, read.settings, limit, notices, unused)


def _heading(document: Table) -> str:
    names = [name for name in document if name != "format_version"]
    headings = sorted(filter(zoo.is_fusion_heading, names), key=str.lower)
    if not headings and len(names) != 1:
        raise UsageError(f"{document.source} must hold its hyperparameters under the key SimEnv.")
    return (headings or names)[0]

"""The format of `config.json`, and of the other JSON records beside it."""

import dataclasses
import enum
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.files import read_text, write_atomically
from vibe_rl.strict_json import deeper_than, unique_keys

FORMAT_VERSION = 1

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_DEPTH = 32

_ON_POLICY, _DEEP_Q, _SOFT = ("ppo", "a2c"), ("dqn", "qrdqn"), ("sac", "tqc", "crossq")
_CONTINUOUS = *_SOFT, "td3", "ddpg"
_REPLAY = *_DEEP_Q, *_CONTINUOUS
_NEURAL = *_ON_POLICY, *_REPLAY, "pqn", "bc"
# The settings that came after the first release, for each kind of algorithm.
_LATER_SETTINGS: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    (_NEURAL, {"optimizer": "adam", "weight_decay": None, "conventions": "native"}),
    (_NEURAL, {"optimizer_eps": None, "optimizer_momentum": None, "optimizer_beta2": None}),
    (_NEURAL, {"clip_obs": 10.0, "normalize_eps": 1e-8, "cnn_layout": "adaptive"}),
    ((*_ON_POLICY, *_DEEP_Q), {"learn_masks": False}),
    ((*_ON_POLICY, *_REPLAY), {"normalize_gamma": None, "clip_reward": 10.0}),
    ((*_ON_POLICY, *_SOFT), {"use_sde": False, "sde_sample_freq": None, "use_expln": False}),
    ((*_ON_POLICY, *_CONTINUOUS, "bc"), {"critic_sizes": []}),
    ((*_ON_POLICY, *_DEEP_Q, "bc"), {"score_candidates": False}),
    ((*_ON_POLICY, "bc"), {"ortho_init": True}),
    (_ON_POLICY, {"rescale_actions": True, "critic_warmup": 0.1}),
    (_ON_POLICY, {"recurrent_cell": "gru", "lstm_layers": 1, "critic_lstm": "own"}),
    (_REPLAY, {"replay": "uniform", "priority_alpha": 0.6, "priority_beta": 0.4}),
    (_REPLAY, {"goal_strategy": "future", "hindsight_share": 0.8}),
    (_REPLAY, {"normalize_reward": False, "train_freq_unit": "step"}),
    (_DEEP_Q, {"tau": None}),
    (_SOFT, {"action_noise": None, "action_noise_std": 0.1, "log_std_init": -3.0}),
    (_SOFT, {"n_critics": 2, "use_sde_at_warmup": False}),
]


def with_later_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """A run's config with the settings that its version lacked, at the values it trained with."""
    added: dict[str, Any] = {"runner": {"frame_stack": 1, "init_from": None, "plain_jax": False}}
    added["runner"] |= {"env_processes": None, "dataset": None}
    own = [settings for names, settings in _LATER_SETTINGS if record.get("algorithm") in names]
    added["algo"] = {name: value for settings in own for name, value in settings.items()}
    sections = (name for name in added if isinstance(record.get(name), dict))
    return {**record, **{name: added[name] | record[name] for name in sections}}


def write_config(path: Path, config: Any) -> None:
    fields = _to_json(config, "config", MAX_CONFIG_DEPTH)
    if not isinstance(fields, dict):
        raise UsageError(f"A config is a dataclass or a dict, not {type(config).__name__}.")
    data = json.dumps(fields | {"format_version": FORMAT_VERSION}, indent=2).encode() + b"\n"
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"The config is larger than the limit of {MAX_CONFIG_BYTES:,} bytes.")
    write_atomically(path, data)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a JSON object of up to 4 MiB and 32 levels. The result always has `format_version`."""
    return parse_config(read_text(path, "config", MAX_CONFIG_BYTES, pipe=True), path)


def parse_config(text: str, path: str | os.PathLike[str]) -> dict[str, Any]:
    too_deep = f"values are nested more than {MAX_CONFIG_DEPTH} levels deep"
    try:
        config = json.loads(text, object_pairs_hook=unique_keys)
        if not isinstance(config, dict):
            raise ValueError("it must hold one JSON object, in braces")
        if deeper_than(config, MAX_CONFIG_DEPTH):
            raise ValueError(too_deep)
    except json.JSONDecodeError as error:
        problem = f"invalid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
    except RecursionError:
        problem = too_deep
    except ValueError as error:
        problem = str(error)
    else:
        version = config.setdefault("format_version", FORMAT_VERSION)
        if type(version) is not int or version < 1:
            problem = f"format_version must be a whole number from 1 up, not {version!r:.80}"
        elif version > FORMAT_VERSION:
            problem = f"format_version {version} is newer than {FORMAT_VERSION}. Upgrade vibe-rl"
        else:
            return config
    raise UsageError(f"Cannot read the config {path}: {problem}.")


def _to_json(value: Any, name: str, levels: int) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, enum.Enum):
        value = value.value
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if levels == 0:
        raise UsageError(f"{name} is nested more than {MAX_CONFIG_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {str(k): _to_json(item, f"{name}.{k}", levels - 1) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, f"{name}[{i}]", levels - 1) for i, item in enumerate(value)]
    raise UsageError(f"{name} is a {type(value).__name__}, which config.json cannot store.")

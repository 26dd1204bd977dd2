"""A request for normalisation, which the model reads and carries out."""

import copy
import json
import os
import warnings
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.sb3.common.vec_env.base_vec_env import (
    VecEnvObs,
    VecEnvStepReturn,
    VecEnvWrapper,
    layers,
    unwrap_vec_wrapper,
)
from vibe_rl.sb3.common.vec_env.listed import adapted

__all__ = ["VecNormalize", "sync_envs_normalization", "unwrap_vec_normalize"]

_FORMAT, _VERSION = "vibe_rl.VecNormalize", 1
_MAX_BYTES = 1 << 20
_FLAGS = ("training", "norm_obs", "norm_reward")
_NUMBERS = ("clip_obs", "clip_reward", "gamma", "epsilon")
_NO_STATISTICS = (
    "Assigning {} would have no effect: a VecNormalize has none, as they are part of the model. "
    "To freeze them, set training = False."
)


class _InThePolicy:
    """Stands in for statistics, so that `eval_env.obs_rms = env.obs_rms` runs and does nothing."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"VecNormalize has no {name}: the statistics are part of the model, "
            "which takes raw observations and saves them with its weights."
        )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise UsageError(_NO_STATISTICS.format(f"the {name} of statistics"))


class VecNormalize(VecEnvWrapper):
    """Makes a model that is built on it normalise observations and rewards.

    The statistics belong to the policy, so training, evaluation and export cannot disagree. What
    passes through this wrapper is therefore raw, and its file holds only the settings.
    """

    obs_rms = ret_rms = _InThePolicy()

    def __init__(
        self,
        venv: Any,
        training: bool = True,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        norm_obs_keys: list[str] | None = None,
    ) -> None:
        super().__init__(adapted(venv))
        self.training, self.norm_obs, self.norm_reward = training, norm_obs, norm_reward
        self.clip_obs, self.clip_reward = clip_obs, clip_reward
        self.gamma, self.epsilon, self.norm_obs_keys = gamma, epsilon, norm_obs_keys
        self.old_obs: Any = None
        self.old_reward = np.array([])
        self._warned = self._not_honoured()  # A model reports those that arise later.
        for notice in self._warned:
            warnings.warn(notice, stacklevel=2)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("obs_rms", "ret_rms") and not isinstance(value, _InThePolicy):
            raise UsageError(_NO_STATISTICS.format(name))
        super().__setattr__(name, value)

    def reset(self) -> VecEnvObs:
        self.old_obs = self.venv.reset()
        return self.old_obs

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self.old_obs, self.old_reward = result[:2]
        return result

    def get_original_obs(self) -> VecEnvObs:
        return copy.deepcopy(self.old_obs)

    def get_original_reward(self) -> np.ndarray:
        return self.old_reward.copy()

    def normalize_obs(self, obs: Any) -> Any:
        """`obs` itself, since `predict` takes raw observations."""
        return obs

    def normalize_reward(self, reward: Any) -> Any:
        return reward

    unnormalize_obs, unnormalize_reward = normalize_obs, normalize_reward

    def save(self, save_path: str | os.PathLike[str]) -> None:
        """Write the settings as JSON, whatever the file's suffix."""
        keys = None if self.norm_obs_keys is None else list(self.norm_obs_keys)
        record: dict[str, Any] = {"format": _FORMAT, "format_version": _VERSION}
        record |= {name: bool(getattr(self, name)) for name in _FLAGS}
        record |= {name: float(getattr(self, name)) for name in _NUMBERS}
        write_atomically(save_path, json.dumps(record | {"norm_obs_keys": keys}, indent=2).encode())

    @classmethod
    def load(cls, load_path: str | os.PathLike[str], venv: Any) -> "VecNormalize":
        return cls(venv, **_read_settings(Path(load_path)))

    def _not_honoured(self) -> list[str]:
        notices = []
        if self.norm_obs and self.clip_obs != 10:
            notices.append(f"clip_obs={self.clip_obs}: normalised observations are clipped at 10")
        if self.norm_reward and self.clip_reward != 10:
            notices.append(f"clip_reward={self.clip_reward}: scaled rewards are clipped at 10")
        if (self.norm_obs or self.norm_reward) and self.epsilon != 1e-8:
            notices.append(f"epsilon={self.epsilon}: it is always 1e-08")
        if self.norm_obs and self.norm_obs_keys is not None:
            space = self.observation_space
            parts = space.spaces if isinstance(space, spaces.Dict) else {}
            boxes = {key for key, part in parts.items() if isinstance(part, spaces.Box)}
            if boxes != set(self.norm_obs_keys):
                notices.append("norm_obs_keys: the model normalises the whole observation")
        return [f"VecNormalize ignores {notice}." for notice in notices]


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    if data.startswith(b"\x80"):
        raise UsageError(
            f"{path} is a pickle, as Stable-Baselines3's VecNormalize writes, and vibe_rl never "
            "loads one. Wrap the environment in a new VecNormalize(env) and train again: "
            "the statistics are then saved in the model."
        )
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or record.get("format") != _FORMAT:
        raise UsageError(f"{path} was not written by VecNormalize.save. Check the path.")
    if (version := record.get("format_version")) != _VERSION:
        raise UsageError(f"{path} has format version {version!r:.20}. Upgrade vibe_rl to read it.")
    kinds: dict[str, Any] = dict.fromkeys(_FLAGS, bool) | dict.fromkeys(_NUMBERS, int | float)
    for name, kind in kinds.items():
        if not isinstance(record.get(name), kind):
            raise UsageError(f"{path} has no valid {name}. Save it again.")
    keys = record.get("norm_obs_keys")
    if not isinstance(keys, list | None) or not all(isinstance(k, str | int) for k in keys or ()):
        raise UsageError(f"{path} has no valid norm_obs_keys. Save it again.")
    return {name: record[name] for name in kinds} | {"norm_obs_keys": keys}


def unwrap_vec_normalize(env: Any) -> VecNormalize | None:
    """Ours only. Stable-Baselines3's own normalises by itself, so the model must not."""
    return unwrap_vec_wrapper(env, VecNormalize)


def foreign_normalizer(env: Any) -> Any:
    """Stable-Baselines3's own VecNormalize among the wrappers, or None."""
    others = (layer for layer in layers(env) if not isinstance(layer, VecNormalize))
    return next((layer for layer in others if hasattr(type(layer), "normalize_obs")), None)


def sync_envs_normalization(env: Any, eval_env: Any) -> None:
    """Copy the statistics between Stable-Baselines3's own wrappers. Ours have none to copy."""
    source, target = foreign_normalizer(env), foreign_normalizer(eval_env)
    if source is None:
        return
    if target is None:
        raise UsageError(
            "Training uses Stable-Baselines3's own VecNormalize and evaluation does not. "
            "Import VecNormalize from vibe_rl.sb3, which evaluation does not need."
        )
    for name in {"obs_rms", "ret_rms"} & vars(source).keys():
        setattr(target, name, copy.deepcopy(getattr(source, name)))

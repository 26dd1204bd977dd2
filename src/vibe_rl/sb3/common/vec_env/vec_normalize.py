"""A request for normalisation, which the model reads and carries out."""

import contextlib
import copy
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.sb3.common.running_mean_std import RunningMeanStd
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
_MAX_BYTES = 1 << 26
_MOMENTS = ("mean", "var", "count")
_FLAGS = ("training", "norm_obs", "norm_reward")
_NUMBERS = ("clip_obs", "clip_reward", "gamma", "epsilon")
_STATISTICS = ("obs_rms", "ret_rms")


def _shown(name: str) -> Any:
    def get(self: "VecNormalize") -> Any:
        if link := self._linked():
            link.pull()
        return self._statistics[name]

    def put(self: "VecNormalize", value: Any) -> None:
        own = get(self)
        if _layout(value) != _layout(own):
            raise UsageError(
                f"{name} must hold statistics of the shape {_layout(own)}, not {value!r:.60}."
            )
        self._statistics[name] = copy.deepcopy(value)

    return property(get, put)


class VecNormalize(VecEnvWrapper):
    """Makes a model that is built on it normalise observations and rewards.

    The policy does that itself, so training, evaluation and export cannot disagree, and what passes
    through this wrapper is raw. `obs_rms` and `ret_rms` are the statistics of its model, if any.
    """

    obs_rms, ret_rms = map(_shown, _STATISTICS)
    _paused = False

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
        self.returns = np.zeros(self.num_envs)
        self._link: Any = None  # A weak reference, from a model that learns on this wrapper.
        self._statistics = {"obs_rms": _blank(self.observation_space), "ret_rms": RunningMeanStd()}
        self._own = self._fingerprint()  # Of the statistics before any change by the script.
        self._warned = self._not_honoured()  # A model reports those that arise later.
        for notice in self._warned:
            warnings.warn(notice, stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_link": None, "_statistics": self._current()}

    def reset(self) -> VecEnvObs:
        self.old_obs, self.returns = self.venv.reset(), np.zeros(self.num_envs)
        self._observe(None)
        return self.old_obs

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self.old_obs, self.old_reward = result[:2]
        self._observe(result[2])
        return result

    def set_venv(self, venv: Any) -> None:
        self.venv, self.num_envs = adapted(venv), venv.num_envs
        self.returns = np.zeros(self.num_envs)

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
        """Write the settings and the statistics as JSON, whatever the file's suffix."""
        keys = None if self.norm_obs_keys is None else list(self.norm_obs_keys)
        record: dict[str, Any] = {"format": _FORMAT, "format_version": _VERSION}
        record |= {name: bool(getattr(self, name)) for name in _FLAGS}
        record |= {name: float(getattr(self, name)) for name in _NUMBERS}
        rows = [x for held in self._current().values() for x in _each(held)]
        record["statistics"] = [
            [np.asarray(getattr(x, name)).tolist() for name in _MOMENTS] for x in rows
        ]
        write_atomically(save_path, json.dumps(record | {"norm_obs_keys": keys}).encode())

    @classmethod
    def load(cls, load_path: str | os.PathLike[str], venv: Any) -> "VecNormalize":
        settings, rows = _read(Path(load_path))
        self = cls(venv, **settings)
        own = [x for held in self._statistics.values() for x in _each(held)]
        try:
            for held, (mean, var, count) in zip(own, rows, strict=True) if rows else ():
                moments, held.count = np.array([mean, var], float), float(count)
                if moments.shape[1:] != held.mean.shape or not np.isfinite(moments).all():
                    raise ValueError
                held.mean, held.var = moments
        except (TypeError, ValueError):
            raise UsageError(
                f"{load_path} holds no statistics that fit {self.observation_space}."
            ) from None
        return self

    @property
    def _was_given(self) -> bool:
        frozen = not self.training and self._statistics["ret_rms"].count >= 1
        return frozen or self._fingerprint() != self._own

    def _linked(self) -> Any:
        return self._link and self._link()

    def _current(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATISTICS}

    def _fingerprint(self) -> list[bytes]:
        rows = (
            [getattr(x, name) for x in _each(held) for name in _MOMENTS]
            for held in self._statistics.values()
        )
        return [b"".join(np.asarray(x, float).tobytes() for x in row) for row in rows]

    def _observe(self, dones: np.ndarray | None) -> None:
        """With no model, the wrapper gathers the statistics itself."""
        if not self.training or self._linked() or self._paused:
            return
        given, held = self._was_given, self._statistics["obs_rms"]
        if self.norm_obs:
            for key, own in held.items() if isinstance(held, dict) else [(slice(None), held)]:
                own.update(self.old_obs[key])
        if dones is not None:
            self.returns = self.gamma * self.returns + self.old_reward
            self._statistics["ret_rms"].update(self.returns)
            self.returns = np.where(dones, 0.0, self.returns)
        self._own = [] if given else self._fingerprint()

    def _not_honoured(self) -> list[str]:
        notices = []
        if self.norm_obs and self.norm_obs_keys is not None:
            space = self.observation_space
            parts = space.spaces if isinstance(space, spaces.Dict) else {}
            boxes = {key for key, part in parts.items() if isinstance(part, spaces.Box)}
            if boxes != set(self.norm_obs_keys):
                notices.append("norm_obs_keys: the model normalises the whole observation")
        return [f"VecNormalize ignores {notice}." for notice in notices]


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Box):
        return RunningMeanStd(shape=space.shape)
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    return {key: _blank(part) for key, part in parts.items() if isinstance(part, spaces.Box)}


def _each(statistics: Any) -> list[Any]:
    if not isinstance(statistics, dict):
        return [statistics]
    return [statistics[key] for key in sorted(statistics, key=str)]


def _layout(statistics: Any) -> Any:
    if isinstance(statistics, dict):
        return {key: _layout(part) for key, part in statistics.items()}
    whole = all(hasattr(statistics, name) for name in _MOMENTS)
    return np.shape(statistics.mean) if whole else None


def _read(path: Path) -> tuple[dict[str, Any], Any]:
    """The settings, and the statistics. The first release stored none."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {_MAX_BYTES:,} bytes.")
    if data.startswith(b"\x80"):
        raise UsageError(
            f"{path} is a pickle, as Stable-Baselines3's VecNormalize writes, and vibe_rl never "
            "loads one. If you trust it, load it with that package, and assign its obs_rms and "
            "ret_rms to a new VecNormalize(env) from here."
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
    settings = {name: record[name] for name in kinds} | {"norm_obs_keys": keys}
    return settings, record.get("statistics")


@contextlib.contextmanager
def unobserved(env: Any) -> Iterator[None]:
    """For a model's first look at `env`, which must not move any statistics."""
    flags = vars(wrapper) if (wrapper := unwrap_vec_normalize(env)) else {}
    flags["_paused"] = True
    try:
        yield
    finally:
        del flags["_paused"]


def unwrap_vec_normalize(env: Any) -> VecNormalize | None:
    """Ours only. Stable-Baselines3's own normalises by itself, so the model must not."""
    return unwrap_vec_wrapper(env, VecNormalize)


def foreign_normalizer(env: Any) -> Any:
    """Stable-Baselines3's own VecNormalize among the wrappers, or None."""
    others = (layer for layer in layers(env) if not isinstance(layer, VecNormalize))
    return next((layer for layer in others if hasattr(type(layer), "normalize_obs")), None)


def sync_envs_normalization(env: Any, eval_env: Any) -> None:
    """Copy the statistics from the one environment's `VecNormalize` to the other's."""
    ours = unwrap_vec_normalize(env), unwrap_vec_normalize(eval_env)
    if ours[0] is not None and ours[1] not in (None, ours[0]):
        for name, statistics in ours[0]._current().items():
            setattr(ours[1], name, statistics)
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

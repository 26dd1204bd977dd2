"""A Gymnasium `VectorEnv` as a pool, in any autoreset mode."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from vibe_rl.env.host.batched import Batch
from vibe_rl.env.host.pools import PoolStep, numeric_info
from vibe_rl.env.host.reader import LIFE_LOST, Reader, asked_mask, checked_reset
from vibe_rl.spaces.extras import Shapes, extras_in
from vibe_rl.spaces.layout import each_array, unpacked
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD
from vibe_rl.spaces.nested_actions import rows_of

log = logging.getLogger("vibe_rl")


class VectorPool:
    def __init__(self, envs: VectorEnv, reader: Reader) -> None:
        self._envs, self.reader = envs, reader
        self.num_envs = envs.num_envs
        self.extras: Shapes = {}
        # Sync and async envs may share one `metadata` dict, so their own attribute comes first.
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        if self._mode is AutoresetMode.NEXT_STEP and type(envs) in (SyncVectorEnv, AsyncVectorEnv):
            # These two can reset single environments on request, which wastes no step.
            self._mode = AutoresetMode.DISABLED
        elif self._mode is AutoresetMode.NEXT_STEP and self.num_envs > 1:
            log.warning(
                "This vector environment resets in the next step, so it takes some steps that are "
                "neither used nor counted. A factory, or same-step autoreset, wastes none."
            )
        self._resetting: np.ndarray | None = None

    def reset(self, seeds: list[int]) -> Any:
        one_each = isinstance(self._envs.unwrapped, SyncVectorEnv | AsyncVectorEnv | Batch)
        seed: Any = seeds if one_each else seeds[0]
        obs, info = checked_reset(self._envs.reset(seed=seed))
        self.reader.layout.check(obs, batch_axes=1)
        self._resetting = None
        return self._read(obs, info, range(self.num_envs))

    def step(self, actions: Any) -> PoolStep:
        result, reward, terminated, truncated, info = self._envs.step(actions)
        each = (self.num_envs,)  # Some give each environment's number an axis of its own.
        terminated, truncated = (np.array(x, bool).reshape(each) for x in (terminated, truncated))
        done = terminated | truncated
        lost = np.flatnonzero(info[LIFE_LOST]).tolist() if LIFE_LOST in info else ()
        resetting, self._resetting = self._resetting, None
        ended = np.flatnonzero(done).tolist()
        renewed = self._mode is AutoresetMode.SAME_STEP
        obs = next_obs = self._read(result, info, np.flatnonzero(~terminated | renewed).tolist())
        extras = self._extras(info, done & renewed, resetting) if self.extras else None
        if ended and renewed:
            next_obs = each_array(np.copy, obs)
            last, info = info["final_obs"], info.get("final_info", {})
            for index in ended:
                mask = _entry(info, MASK_KEY, index)
                own = {} if mask is None else {MASK_KEY: mask}
                self.reader.write(next_obs, index, last[index], own, None, terminated[index])
        elif ended and self._mode is AutoresetMode.DISABLED:
            obs = self._read(*self._envs.reset(options={"reset_mask": done}), ended)
            if self.reader.source is not None:  # The reset's info is silent about the others.
                obs.mask[~done] = next_obs.mask[~done]
        elif ended:
            self._resetting = done
        endings = {index: _info_of(info, index) for index in ended}
        reward = np.array(reward, np.float64).reshape(each)
        flags = terminated, truncated
        return PoolStep(obs, next_obs, reward, *flags, endings, resetting, extras, lost)

    def close(self) -> None:
        self._envs.close()

    def _extras(
        self, info: dict[str, Any], renewed: np.ndarray, resetting: np.ndarray | None
    ) -> list[dict[str, np.ndarray]]:
        """Where an environment was `renewed`, the info of its step is under `final_info`."""
        extras = []
        for index in range(self.num_envs):
            own = info.get("final_info", {}) if renewed[index] else info
            found = {name: _entry(own, name, index) for name in self.extras}
            if resetting is not None and resetting[index]:  # The collector drops this row.
                found = {name: np.zeros(shape) for name, shape in self.extras.items()}
            others = {name: None for name in own if not str(name).startswith("_")}
            extras.append(extras_in(others | found, self.extras))
        return extras

    def _read(self, obs: Any, info: dict[str, Any], indices: Iterable[int]) -> Any:
        """A copy of the observations, with the masks of the environments at `indices`."""
        reader = self.reader
        batch = reader.blank(self.num_envs)
        for column, values in zip(unpacked(batch).parts, reader.layout.pick(obs), strict=True):
            column[:] = values
        if reader.source is None:
            reader.refuse_late_mask(info)
            return batch
        given = {MASK_KEY: reader.mask_in(obs)} if reader.source == "obs" else info
        ask = None
        for index in indices:
            mask = _entry(given, MASK_KEY, index)
            if mask is None and reader.source == "method":
                ask = ask or _mask_asker(self._envs)
                mask = ask(index)
            reader.write_mask(batch, index, mask)
        return batch


def has_mask_method(envs: VectorEnv) -> bool:
    if any(hasattr(layer, MASK_METHOD) for layer in (envs, envs.unwrapped)):
        return True
    inner = envs.unwrapped
    return isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", MASK_METHOD)
    )


def _mask_asker(envs: Any) -> Callable[[int], Any]:
    """Gives one environment's mask. Only a `SyncVectorEnv` can be asked about that one alone."""
    for layer in (envs, envs.unwrapped):
        if hasattr(layer, MASK_METHOD):
            return getattr(layer, MASK_METHOD)().__getitem__
    if isinstance(envs.unwrapped, SyncVectorEnv):
        return lambda index: asked_mask(envs.unwrapped.envs[index])
    return envs.unwrapped.call(MASK_METHOD).__getitem__


def _entry(batched: Any, name: str, index: int) -> Any:
    """One environment's value in a batched observation or info, or None if it gave none."""
    if name not in batched or (f"_{name}" in batched and not batched[f"_{name}"][index]):
        return None
    values = batched[name]
    if isinstance(values, dict):
        keys = (key for key in values if not (str(key)[:1] == "_" and key[1:] in values))
        return {key: _entry(values, key, index) for key in keys}
    return rows_of(values, index)


def _info_of(info: dict[str, Any], index: int) -> dict[str, float]:
    """One environment's part of a vector info, in which `_name` says who has `name`."""
    flags = {f"_{name}" for name in info}
    return numeric_info(
        {
            name: values[index]
            for name, values in info.items()
            if isinstance(values, np.ndarray) and values.ndim and name not in flags
            if f"_{name}" not in info or info[f"_{name}"][index]
        }
    )

"""EnvPool's environments, which step on C++ threads."""

import dataclasses
import warnings
from typing import Any

import envpool
import jax
import numpy as np

from vibe_rl.env.host.batched import Batch, BatchedFactory
from vibe_rl.env.options import checked_value, unknown_id, unknown_option
from vibe_rl.errors import UsageError
from vibe_rl.spaces.nested_actions import each_part, rows_of

# The run decides these.
_RESERVED = {"num_envs", "batch_size", "seed", "env_seed", "gym_reset_return_info", "base_path"}
_RESERVED |= {"max_num_players"}
# EnvPool would crash on less.
_LEAST = dict.fromkeys(("stack_num", "frame_skip", "frame_stack", "img_height", "img_width"), 1)
_LEAST |= {"max_episode_steps": 1, "noop_max": 1, "num_threads": 0}
_BOOKKEEPING = ("env_id", "elapsed_step")


class EnvPoolBatch(Batch):
    """EnvPool would spend the next step on a reset, so ended environments are reset at once."""

    def __init__(self, name: str, count: int, options: dict[str, Any]) -> None:
        self.num_envs, self._name, self._options = count, name, options
        self._pool: Any = None
        spec = envpool.make_spec(name, **options)
        with warnings.catch_warnings(action="ignore"):  # It gives float32 spaces float64 bounds.
            self.single_observation_space = spec.gymnasium_observation_space
            self.single_action_space = spec.gymnasium_action_space
        limit = spec.config.max_episode_steps
        self.time_limit = limit if limit < np.iinfo(np.int32).max else None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.close_extras()  # EnvPool takes its seeds only when it is made.
        settings = {"num_envs": self.num_envs, "seed": [one % 2**31 for one in seed]}
        self._pool = envpool.make_gymnasium(self._name, **settings, **self._options)
        with warnings.catch_warnings(action="ignore"):
            return self._pool.reset()[0], {}

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, found = self._pool.step(actions)
        info = {}
        if len(ended := np.flatnonzero(terminated | truncated).astype(np.int32)):
            numbers = {name: x for name, x in found.items() if isinstance(x, np.ndarray)}
            info["final_info"] = {
                name: x for name, x in numbers.items() if name not in _BOOKKEEPING
            }
            info["final_obs"] = {index: rows_of(obs, index) for index in ended.tolist()}
            obs, starts = each_part(np.copy, obs), self._pool.reset(ended)[0]
            for column, rows in zip(*map(jax.tree.leaves, (obs, starts)), strict=True):
                column[ended] = rows
        return obs, reward, terminated, truncated, info

    def close_extras(self, **options: Any) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


@dataclasses.dataclass(frozen=True)
class EnvPoolFactory(BatchedFactory):
    def batch(self, count: int) -> Batch:
        return EnvPoolBatch(self.id.removeprefix("envpool:"), count, self.kwargs)


def make(name: str, kwargs: dict[str, Any]) -> tuple[EnvPoolFactory, None]:
    env_id = f"envpool:{name}"
    if name not in envpool.list_all_envs():
        raise unknown_id("EnvPool", name, envpool.list_all_envs())
    defaults, options = envpool.make_spec(name).config._asdict(), {}
    if defaults["max_num_players"] > 1:
        raise UsageError(f"{env_id} has several players. Choose a task that has one.")
    for option, value in kwargs.items():
        if option not in defaults or option in _RESERVED:
            raise unknown_option(env_id, option, defaults.keys() - _RESERVED)
        kind = type(defaults[option])
        least: Any = {"at_least": _LEAST.get(option)}
        plain = kind in (bool, int, float)
        options[option] = checked_value(env_id, option, value, kind, **least) if plain else value
    try:
        envpool.make_spec(name, **options)
    except (TypeError, ValueError, RuntimeError):  # Its message is a page of C++ signatures.
        raise UsageError(f"EnvPool refuses the options {options!s:.200} for {name}.") from None
    return EnvPoolFactory(env_id, options), None

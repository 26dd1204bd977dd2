"""Building a batch of monitored environments."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.atari_wrappers import AtariWrapper
from vibe_rl.sb3.common.monitor import Monitor
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecEnv
from vibe_rl.sb3.common.vec_env.convert import factory_for, register_atari
from vibe_rl.sb3.common.wrappers import checked_env, is_wrapped, unwrap_wrapper

__all__ = ["is_wrapped", "make_atari_env", "make_vec_env", "unwrap_wrapper"]


def make_vec_env(
    env_id: str | Callable[..., gymnasium.Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_class: Callable[..., gymnasium.Env] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
) -> VecEnv:
    """`n_envs` environments from an id, a class or a function.

    Each is wrapped in `Monitor` and then in `wrapper_class`, so its statistics are of the rewards
    before that wrapper changes them.
    """
    if not hasattr(n_envs, "__index__") or n_envs < 1:
        raise UsageError(f"n_envs must be a whole number above 0, not {n_envs!r}.")
    if isinstance(env_id, str):
        factory = factory_for(env_id, env_kwargs or {})
    elif callable(env_id):
        factory = functools.partial(env_id, **(env_kwargs or {}))
    else:
        raise UsageError(
            "make_vec_env needs an id, or a class or function that builds an environment, "
            f"not {env_id!r:.80}."
        )

    def build(rank: int) -> gymnasium.Env:
        env = checked_env(factory())
        if seed is not None:
            env.action_space.seed(int(seed) + rank)
        file = None if monitor_dir is None else Path(monitor_dir, f"{rank}.{Monitor.EXT}")
        env = Monitor(env, file, **(monitor_kwargs or {}))
        return env if wrapper_class is None else wrapper_class(env, **(wrapper_kwargs or {}))

    builders = [functools.partial(build, start_index + index) for index in range(n_envs)]
    venv = (vec_env_cls or DummyVecEnv)(builders, **(vec_env_kwargs or {}))
    venv.seed(seed)
    return venv


def make_atari_env(
    env_id: str | Callable[..., gymnasium.Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
) -> VecEnv:
    """`make_vec_env` with `AtariWrapper`. The monitor sees whole games, and their own rewards."""
    if isinstance(env_id, str) and ":" not in env_id:
        register_atari(env_id)
    return make_vec_env(
        *(env_id, n_envs, seed, start_index, monitor_dir, AtariWrapper),
        *(env_kwargs, vec_env_cls, vec_env_kwargs, monitor_kwargs, wrapper_kwargs),
    )

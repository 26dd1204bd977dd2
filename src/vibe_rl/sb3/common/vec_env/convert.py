"""Whatever a script passes as `env`, as a VecEnv."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium

from vibe_rl import extras
from vibe_rl.env.host.factory import GymnasiumFactory, find_factory
from vibe_rl.env.suites import suite_of
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.monitor import Monitor, has_monitor
from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnv, is_vec_env
from vibe_rl.sb3.common.vec_env.dummy_vec_env import DummyVecEnv
from vibe_rl.sb3.common.vec_env.listed import adapted
from vibe_rl.sb3.common.vec_env.vec_normalize import foreign_normalizer
from vibe_rl.sb3.common.wrappers import checked_env


def as_vec_env(env: Any, *, monitor: bool = True) -> VecEnv:
    """Take a Gymnasium id, an environment or a VecEnv, which may be Stable-Baselines3's own.

    A VecEnv is returned as it is. With `monitor`, a single environment gets a `Monitor` if it has
    none.
    """
    env = adapted(env)
    if is_vec_env(env):
        if foreign_normalizer(env) is not None:
            warnings.warn(
                "This is Stable-Baselines3's own VecNormalize, whose statistics are not saved or "
                "exported with the model. Import VecNormalize from vibe_rl.sb3 instead.",
                stacklevel=1,  # One place, so that it shows once and not at each evaluation.
            )
        return env
    single = checked_env(factory_for(env, {})() if isinstance(env, str) else env)
    if monitor and not has_monitor(single):
        single = Monitor(single)
    return DummyVecEnv([lambda: single])


def factory_for(env_id: str, kwargs: dict[str, Any]) -> Callable[[], gymnasium.Env]:
    """Builds an id in any process. Gymnasium's own ids come before our built-in ones."""
    if env_id not in gymnasium.registry and f"vibe_rl/{env_id}" in gymnasium.registry:
        env_id = f"vibe_rl/{env_id}"
    if suite_of(env_id) == "atari":
        register_atari(env_id)
    return functools.partial(_build, find_factory(env_id, kwargs, jax_ids=()))


def register_atari(env_id: str) -> None:
    """Add ALE's games to Gymnasium's registry, unless that has `env_id` already."""
    if env_id not in gymnasium.registry:
        extras.require("atari", env_id)
        importlib.import_module("ale_py")


def _build(factory: GymnasiumFactory) -> gymnasium.Env:
    if "render_mode" not in factory.kwargs:
        try:
            return factory(render_mode="rgb_array")  # Scripts render without having asked to.
        except (TypeError, UsageError):
            pass  # It takes no such option. Any other fault shows again below.
    return factory()

"""The optical simulator as a Gymnasium environment that a `sim_dict` describes."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from vibe_rl.configs.layers import placed, plain_name
from vibe_rl.env.gymnasium_adapter import GymnasiumAdapter
from vibe_rl.errors import UsageError
from vibe_rl.fusion.callbacks import EpisodicRewardCallback, LearnRateEntCallback
from vibe_rl.fusion.settings.config import (
    SimDict,
    Source,
    as_sim_dict,
    given,
    log_notices,
    sections_of,
)
from vibe_rl.fusion.settings.simulation import simulation_of
from vibe_rl.sb3.common.callbacks import CallbackList

DEPRECATED = (
    "SimEnv is deprecated. UnifiedSimEnv is the same simulator: choose it with --use-unified-env, "
    "USE_UNIFIED_ENV=1, or use_unified_env = True in the INI file."
)


def load_config(
    config_path: str | os.PathLike[str], args_dict: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The `sim_dict` of a FUSION INI file, with `FUSION_*` variables and then `args_dict` on top.

    In `args_dict`, None leaves a key alone. What is not modelled is logged in one notice.
    """
    sim_dict = as_sim_dict(config_path, args_dict)
    everything = sections_of(sim_dict).values()
    log_notices(
        sim_dict.logged, [line for one in everything for line in simulation_of(one).notices]
    )
    return sim_dict


class _FusionEnv(GymnasiumAdapter):
    def __init__(self, source: Source | None, render_mode: str | None) -> None:
        self.sim_dict: SimDict = as_sim_dict({} if source is None else source)
        self.simulation = simulation = simulation_of(self.sim_dict)
        own = {
            key.removeprefix("env_kwargs."): value
            for key, value in self.sim_dict.items()
            if key.startswith("env_kwargs.")
        }
        if render_mode is None and (render_mode := self.sim_dict["render_mode"]):
            with placed(self.sim_dict.place("render_mode")):
                if render_mode != "rgb_array":
                    raise UsageError(f"render_mode is rgb_array or None, not {render_mode!r:.60}.")
        super().__init__(simulation.env_id, render_mode, **simulation.options | own)
        log_notices(self.sim_dict.logged, simulation.notices)
        self._over = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._over = False
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._over:  # FUSION says `terminated`, and a loop that waits for that would never end.
            raise gymnasium.error.ResetNeeded("The episode was truncated. Call reset.")
        self._require_reset("step")
        fits = np.asarray(self._env.serving(self._state))
        obs, reward, terminated, self._over, info = super().step(action)
        return obs, reward, terminated, self._over, info | {"blocked": not fits[int(action)]}


class UnifiedSimEnv(_FusionEnv):
    """A step is one request at the load `erlang_start`, and an action one of its `k_paths` paths.

    `sim_dict`, or `config`, is a dict or an INI file's path. The paths that have room are in
    `action_masks()` and `info["action_mask"]`. After `num_requests` steps it is truncated.
    """

    def __init__(
        self,
        sim_dict: Source | None = None,
        render_mode: str | None = None,
        *,
        config: Source | None = None,
        custom_callback: Any = None,
    ) -> None:
        if sim_dict is not None and config is not None:
            raise UsageError("sim_dict and config are two names for one argument. Give one.")
        super().__init__(config if sim_dict is None else sim_dict, render_mode)
        self.callback = custom_callback


class SimEnv(_FusionEnv):
    """Deprecated: `UnifiedSimEnv` under its old name. `workflow_runner.run` calls the callback."""

    def __init__(
        self,
        render_mode: str | None = None,
        custom_callback: Any = None,
        sim_dict: Source | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(
                f"SimEnv's first argument is render_mode, rgb_array or None, not "
                f"{render_mode!r:.60}. It takes its config by name: SimEnv(sim_dict=...)."
            )
        # Python shows the warning only if it points at the user's own script.
        inside = sys._getframe(1).f_globals is globals()
        warnings.warn(DEPRECATED, DeprecationWarning, stacklevel=2 + inside)
        super().__init__(sim_dict, render_mode)
        self.callback = custom_callback


def create_environment(
    config_path: str | os.PathLike[str],
    args_dict: Mapping[str, Any] | None = None,
    *,
    use_unified_env: bool | None = None,
) -> tuple[UnifiedSimEnv | SimEnv, dict[str, Any], CallbackList]:
    """An environment, its `sim_dict` as from `load_config`, and FUSION's two usual callbacks.

    The first of these to be set chooses `UnifiedSimEnv` or `SimEnv`: the argument,
    `--use-unified-env` among the script's own, `USE_UNIFIED_ENV`, and the file's key.
    """
    given(args_dict)  # Refuses what is no dict.
    choices = use_unified_env, (args_dict or {}).get("use_unified_env"), _flag(sys.argv[1:])
    choice = next((one for one in choices if one is not None), None)
    sim_dict = load_config(config_path, {**(args_dict or {}), "use_unified_env": choice})
    rewards, rates = EpisodicRewardCallback(), LearnRateEntCallback()
    rewards.sim_dict = rates.sim_dict = sim_dict
    kind = UnifiedSimEnv if sim_dict["use_unified_env"] else SimEnv
    env = kind(sim_dict=sim_dict, custom_callback=rewards)
    return env, sim_dict, CallbackList([rewards, rates])


def _flag(words: list[str]) -> str | bool | None:
    """FUSION's own factory reads the command line, so its scripts do not pass the flag on."""
    choice: str | bool | None = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag, _, value = word.partition("=")
        if plain_name(flag) == "__no_use_unified_env":
            choice = False
        elif plain_name(flag) == "__use_unified_env":
            choice = value or following.lower() not in ("false", "no", "off", "0")
    return choice

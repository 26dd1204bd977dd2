"""What a `VecNormalize` asks of a model. The statistics themselves belong to the policy."""

import logging
from typing import Any

from vibe_rl.sb3.common.vec_env import unwrap_vec_normalize
from vibe_rl.sb3.state import ModelState

log = logging.getLogger("vibe_rl")

_OBS, _REWARD, _GAMMA = "algo.normalize_obs", "algo.normalize_reward", "algo.normalize_gamma"


def requested(envs: Any) -> tuple[bool, bool] | None:
    """`norm_obs` and `norm_reward`, if there is a wrapper."""
    wrapper = unwrap_vec_normalize(envs)
    return None if wrapper is None else (bool(wrapper.norm_obs), bool(wrapper.norm_reward))


def normalization_for(
    model: ModelState, envs: Any, earlier: dict[str, Any] | None
) -> dict[str, Any]:
    """The first environment decides on observations, as the weights depend on that."""
    wrapper = unwrap_vec_normalize(envs)
    obs, reward = requested(envs) or (False, bool(earlier and earlier.get(_REWARD)))
    if earlier is not None and obs != bool(earlier.get(_OBS)):
        obs = not obs
        if wrapper:
            log.warning(
                "norm_obs=%s is not honoured: the model was made for %s observations.",
                wrapper.norm_obs,
                "normalised" if obs else "raw",
            )
    if not model.on_policy:
        if reward:
            log.warning(
                "%s learns from raw rewards: norm_reward is not used.", type(model).__name__
            )
        return {_OBS: obs}
    if earlier is not None and _GAMMA not in earlier:  # The model's file is older than the setting.
        if wrapper and reward and wrapper.gamma != model.gamma:
            log.warning("VecNormalize's gamma is not used: this model scales rewards by its own.")
        return {_OBS: obs, _REWARD: reward}
    gamma = wrapper.gamma if wrapper else (earlier or {}).get(_GAMMA)
    return {_OBS: obs, _REWARD: reward, _GAMMA: gamma}

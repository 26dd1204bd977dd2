"""Asking an environment for its masks, to pass to `predict`."""

from typing import Any

import numpy as np

from vibe_rl.env.host.reader import asked_mask
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env.base_vec_env import is_vec_env
from vibe_rl.spaces.masks import MASK_METHOD

__all__ = ["get_action_masks", "is_masking_supported"]


def is_masking_supported(env: Any) -> bool:
    return env.has_attr(MASK_METHOD) if is_vec_env(env) else env.has_wrapper_attr(MASK_METHOD)


def get_action_masks(env: Any) -> Any:
    """What `action_masks()` gives: one mask, or a row for each environment of a VecEnv."""
    if not is_masking_supported(env):
        raise UsageError(
            "The environment has no action_masks method. Add one, or wrap it in ActionMasker."
        )
    return np.stack(env.env_method(MASK_METHOD)) if is_vec_env(env) else asked_mask(env)

"""What a `VecNormalize` asks of a model. The statistics themselves belong to the policy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.options import MAX_FLOAT
from vibe_rl.sb3.common.vec_env import unwrap_vec_normalize
from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.learning.state import ModelState

_OBS, _REWARD, _GAMMA = "algo.normalize_obs", "algo.normalize_reward", "algo.normalize_gamma"
_LIMITS = {"clip_obs": "algo.clip_obs", "clip_reward": "algo.clip_reward"}
_LIMITS["epsilon"] = "algo.normalize_eps"
_WISHES = "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys"


def requested(envs: Any) -> tuple[bool, bool] | None:
    """`norm_obs` and `norm_reward`, if there is a wrapper."""
    wrapper = unwrap_vec_normalize(envs)
    return None if wrapper is None else (bool(wrapper.norm_obs), bool(wrapper.norm_reward))


def wishes(envs: Any) -> list[Any] | None:
    """All that `normalization_for` reads of the wrapper."""
    wrapper = unwrap_vec_normalize(envs)
    return None if wrapper is None else [getattr(wrapper, name) for name in _WISHES]


def normalization_for(
    model: ModelState, envs: Any, earlier: dict[str, Any] | None
) -> tuple[dict[str, Any], list[str]]:
    """The settings, and a sentence on each wish that they do not meet.

    The first environment decides on observations, as the weights depend on that.
    """
    wrapper, unmet = unwrap_vec_normalize(envs), []
    obs, reward = requested(envs) or (False, bool(earlier and earlier.get(_REWARD)))
    if wrapper:
        unmet += [notice for notice in wrapper._not_honoured() if notice not in wrapper._warned]
    if earlier is not None and obs != bool(earlier.get(_OBS)):
        obs = not obs
        if wrapper:
            unmet.append(
                f"norm_obs={wrapper.norm_obs} is not honoured: the model was made for "
                f"{'normalised' if obs else 'raw'} observations."
            )
    settings: dict[str, Any] = {_OBS: obs, _REWARD: reward}
    for name, key in _LIMITS.items():  # Without a wrapper, the model keeps those that it had.
        if wrapper or key in (earlier or {}):
            value = getattr(wrapper, name) if wrapper else (earlier or {})[key]
            settings[key] = min(float(value), MAX_FLOAT)  # Scripts write infinity for no limit.
    # An older file has neither the discount of PPO and A2C, nor scaled rewards for the others.
    if earlier is not None and _GAMMA not in earlier:
        if wrapper and reward and model.on_policy and wrapper.gamma != model.gamma:
            unmet.append("VecNormalize's gamma is not used: this model scales rewards by its own.")
        if reward and not model.on_policy:
            unmet.append("norm_reward is not used: this model has learned from raw rewards.")
        return settings | {_REWARD: reward and model.on_policy}, unmet
    gamma = wrapper.gamma if wrapper else (earlier or {}).get(_GAMMA)
    return settings | {_GAMMA: gamma if reward else None}, unmet


def frozen_statistics(model: ModelState, session: Session) -> Any:
    """A context for an update, which moves no statistics if the wrapper's `training` is off."""
    training = getattr(model.get_vec_normalize_env(), "training", True)
    return contextlib.nullcontext() if training else _frozen(session)


@contextlib.contextmanager
def _frozen(session: Session) -> Iterator[None]:
    """Among the most samples that can be counted, new ones count for nothing."""

    def with_counts(counts: list[Any]) -> None:
        parts, tree = jax.tree.flatten(session.state, is_leaf=_is_moments)
        placed = iter(session.plan.placement.put(counts))
        parts = [x._replace(samples=next(placed)) if _is_moments(x) else x for x in parts]
        session.state = jax.tree.unflatten(tree, parts)

    found = filter(_is_moments, jax.tree.leaves(session.state, is_leaf=_is_moments))
    counts = [np.array(moments.samples) for moments in found]
    with_counts([np.finfo(np.float32).max] * len(counts))
    try:
        yield
    finally:
        with_counts(counts)


def _is_moments(part: Any) -> bool:
    return isinstance(part, RunningMoments)

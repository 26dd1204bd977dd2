"""Presents a gymnax environment, of version 0.0.9 or 1.x, as one of our JAX environments."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.adapters.gymnax_spaces import convert_space
from vibe_rl.env.base import Step
from vibe_rl.env.options import Constructor, checked_value, param_changes, unknown_id
from vibe_rl.errors import UsageError

_LIMIT = "max_steps_in_episode"
_NEVER = np.iinfo(np.int32).max


@dataclasses.dataclass(frozen=True)
class GymnaxAdapter:
    """Calls `reset_env` and `step_env`, as gymnax's `step` hides an episode's last observation."""

    env: Any

    def default_params(self) -> Any:
        with jax.ensure_compile_time_eval():
            return self.env.default_params

    def observation_space(self, params: Any) -> gymnasium.Space[Any]:
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        obs, _ = jax.eval_shape(lambda key: self.reset(key, params), key)
        # Bounds are JAX arrays, which would have no values if the caller is being traced.
        with jax.ensure_compile_time_eval():
            return convert_space(self.env.observation_space(params), obs)

    def action_space(self, params: Any) -> gymnasium.Space[Any]:
        with jax.ensure_compile_time_eval():
            return convert_space(self.env.action_space(params))

    def time_limit(self, params: Any) -> int | None:
        """The number of steps after which an episode is truncated."""
        limit = getattr(params, _LIMIT, None)
        return None if limit is None else int(limit)

    def reset(self, key: jax.Array, params: Any) -> tuple[Any, Any]:
        return self.env.reset_env(key, params)

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        obs, after, reward, terminated, info = self.env.step_env(key, state, action, params)
        if _separates_limit(self.env):
            truncated = self.env.is_truncated(after, params)
        else:
            # The flag includes the limit, so take the step again without one. Asking `is_terminal`
            # would not do: MinAtar stores the merged flag in its state. Only the flag comes from
            # this step, as some observations and rewards depend on the limit.
            limit = getattr(params, _LIMIT)
            unlimited = dataclasses.replace(params, **{_LIMIT: jnp.full_like(limit, _NEVER)})
            terminated = self.env.step_env(key, state, action, unlimited)[3]
            truncated = after.time >= limit
        # It repeats `terminated`, and every number in `info` is logged.
        info = {name: value for name, value in info.items() if name != "discount"}
        flags = jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)
        return obs, after, jnp.asarray(reward, jnp.float32), *flags, info


def make(name: str, kwargs: dict[str, Any]) -> tuple[GymnaxAdapter, Any]:
    """`(env, params)` for the id `name` in gymnax's registry."""
    env_id = f"gymnax:{name}"
    if name not in gymnax.registered_envs:
        raise unknown_id("gymnax", name, gymnax.registered_envs)

    constructor = Constructor.of(_creator(name))
    constructor.check_required(env_id, kwargs)
    env, params = gymnax.make(name, **{k: v for k, v in kwargs.items() if constructor.takes(k)})
    if name == "SimpleBandit-bsuite" and not _separates_limit(env):
        raise UsageError(f"{env_id} cannot take a step in gymnax 0.0.9. It needs gymnax 1.x.")
    changes = {
        field: _checked(env_id, params, field, value)
        for field, value in param_changes(env_id, params, constructor, kwargs).items()
    }
    return GymnaxAdapter(env), dataclasses.replace(params, **changes)


def _separates_limit(env: Any) -> bool:
    """Whether this is gymnax 1.x, where the flag from `step_env` leaves out the time limit."""
    return hasattr(env, "is_truncated")


def _creator(name: str) -> Callable[..., Any]:
    # 0.0.9 has no table of classes, but all of its environments can be built without arguments.
    table = getattr(gymnax.registration, "_registry", {})
    return table.get(name) or type(gymnax.make(name)[0])


def _checked(env_id: str, params: Any, name: str, value: Any) -> Any:
    """gymnax checks nothing, so a wrong type would surface deep inside a trace."""
    default = getattr(params, name)
    if name == _LIMIT:
        limit = checked_value(env_id, name, value, int, at_least=1)
        return float(limit) if isinstance(default, float) else limit  # BernoulliBandit needs it.
    kind = next(field.type for field in dataclasses.fields(params) if field.name == name)
    if kind in (bool, int, float):
        return checked_value(env_id, name, value, kind)
    if not isinstance(default, jax.Array):
        return value
    try:
        return jnp.asarray(np.asarray(value, default.dtype))
    except (TypeError, ValueError):
        raise UsageError(
            f"Option {name} of {env_id} must be numbers, like {default.tolist()}, not {value!r}."
        ) from None

"""Presents a task of MuJoCo Playground as one of our JAX environments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from mujoco_playground import registry

from vibe_rl.env.base import Step
from vibe_rl.env.options import checked_value, unknown_id, unknown_option
from vibe_rl.errors import UsageError

# These need the Warp back end, whose arrays belong to a whole batch and not to one instance.
_FIXED = {"impl": "jax", "vision": False}


class PlaygroundAdapter:
    """Playground leaves the time limit and repeated actions to wrappers, so they are done here.

    Its own wrappers lose an episode's last observation, and start every episode alike.
    """

    def __init__(self, env: Any, episode_length: int, action_repeat: int) -> None:
        self.env, self._limit, self._repeat = (
            env,
            -(-episode_length // action_repeat),
            action_repeat,
        )
        obs = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs
        boxes = jax.tree.map(lambda x: spaces.Box(-np.inf, np.inf, x.shape), obs)
        self._observations = spaces.Dict(boxes) if isinstance(boxes, dict) else boxes

    def default_params(self) -> None:
        return None

    def observation_space(self, params: None) -> spaces.Space[Any]:
        return self._observations

    def action_space(self, params: None) -> spaces.Space[Any]:
        return spaces.Box(-1, 1, (self.env.action_size,))

    def time_limit(self, params: None) -> int:
        return self._limit

    def reset(self, key: jax.Array, params: None) -> tuple[Any, Any]:
        state = self.env.reset(key)
        return state.obs, (state, jnp.int32(0))

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: None) -> Step:
        inner, time = jax.tree.map(jnp.asarray, state)  # A copy, as a step changes its dicts.
        reward, done = jnp.float32(0), jnp.bool(False)
        for _ in range(self._repeat):
            inner = self.env.step(inner, action)
            reward, done = reward + jnp.where(done, 0.0, inner.reward), done | (inner.done > 0)
        return inner.obs, (inner, time + 1), reward, done, time + 1 >= self._limit, {}


def make(name: str, kwargs: dict[str, Any]) -> tuple[PlaygroundAdapter, None]:
    env_id = f"playground:{name}"
    if name not in registry.ALL_ENVS:
        raise unknown_id("MuJoCo Playground", name, registry.ALL_ENVS)
    config = registry.get_default_config(name)
    config.update({option: value for option, value in _FIXED.items() if option in config})
    defaults = _dotted(config.to_dict())
    defaults = {key: x for key, x in defaults.items() if not key.startswith(tuple(_FIXED))}
    for option, value in kwargs.items():
        if option not in defaults:
            raise unknown_option(env_id, option, defaults)
        if (kind := type(defaults[option])) in (bool, int, float):
            least: Any = {"at_least": 1} if option in ("episode_length", "action_repeat") else {}
            least |= {"above": 0} if option.endswith("_dt") else {}
            value = checked_value(env_id, option, value, kind, **least)
        try:
            config.update_from_flattened_dict({option: value})
        except TypeError as error:
            raise UsageError(f"Option {option} of {env_id} cannot be {value!r}: {error}") from None
    env = registry.load(name, config)
    return PlaygroundAdapter(env, config.episode_length, config.action_repeat), None


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat

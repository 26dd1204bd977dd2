"""Presents a Jumanji environment as one of our JAX environments."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from gymnasium import spaces
from jumanji import registration, specs

from vibe_rl.env.base import Step
from vibe_rl.env.options import Constructor, checked_value, unknown_id, unknown_option
from vibe_rl.spaces.masks import MASK_KEY

_OBJECTS = ("generator", "_fn", "viewer", "observation")


class JumanjiAdapter:
    """Several agents are one, which chooses all of their actions and earns all of their rewards."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._observations = _box(env.observation_spec)
        self._actions = _action_space(env.action_spec)
        # Some masks rule out combinations, such as a piece's turn and place. Those are numbered.
        mask = getattr(self._observations, "spaces", {}).get(MASK_KEY)
        counts = tuple(np.ravel(getattr(self._actions, "nvec", ())).tolist())
        self._joint = counts if mask is not None and counts and mask.shape == counts else None
        if self._joint:
            self._actions = spaces.Discrete(math.prod(counts))
        elif counts and mask is not None:  # MultiCVRP's spec has an action that does not exist.
            self._actions = spaces.MultiDiscrete(np.full(len(counts), mask.shape[-1]))
        if mask is not None:
            self._observations[MASK_KEY] = spaces.MultiBinary(math.prod(mask.shape))

    def default_params(self) -> None:
        return None

    def observation_space(self, params: None) -> spaces.Space[Any]:
        return self._observations

    def action_space(self, params: None) -> spaces.Space[Any]:
        return self._actions

    def time_limit(self, params: None) -> int | None:
        return getattr(self.env, "time_limit", None)

    def reset(self, key: jax.Array, params: None) -> tuple[Any, Any]:
        state, timestep = self.env.reset(key)
        return _arrays(timestep.observation, self._observations), state

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: None) -> Step:
        if self._joint:
            action = jnp.stack(jnp.unravel_index(action, self._joint))
        action = action.astype(self.env.action_spec.dtype)
        # Some environments change the state that they are given, so each step gets a copy.
        after, timestep = self.env.step(jax.tree.map(jnp.asarray, state), action)
        ending = timestep
        if self.time_limit(params):
            # Most report their limit as a termination, so take the step again without one.
            unlimited = copy.copy(self.env)
            unlimited.time_limit = np.iinfo(np.int32).max
            ending = unlimited.step(jax.tree.map(jnp.asarray, state), action)[1]
        terminated = ending.last() & jnp.all(ending.discount == 0)
        obs, reward = _arrays(timestep.observation, self._observations), timestep.reward.sum()
        return obs, after, reward, terminated, timestep.last() & ~terminated, timestep.extras or {}


def make(name: str, kwargs: dict[str, Any]) -> tuple[JumanjiAdapter, None]:
    env_id = f"jumanji:{name}"
    if name not in jumanji.registered_environments():
        raise unknown_id("Jumanji", name, jumanji.registered_environments())
    entry = registration._REGISTRY[name]
    constructor = Constructor.of(registration.load(entry.entry_point))
    # The others are objects, which a config cannot hold.
    plain = {name for name in constructor.names if not name.endswith(_OBJECTS)}
    for option, value in kwargs.items():
        if option not in plain:
            raise unknown_option(env_id, option, plain)
        if option == "time_limit" or option.startswith("num_"):
            checked_value(env_id, option, value, int, at_least=1)
    return JumanjiAdapter(jumanji.make(name, **kwargs)), None


def _action_space(spec: Any) -> Any:
    if isinstance(spec, specs.DiscreteArray):
        return spaces.Discrete(spec.num_values)
    if isinstance(spec, specs.MultiDiscreteArray):
        return spaces.MultiDiscrete(np.asarray(spec.num_values))
    box = _box(spec)
    if np.issubdtype(box.dtype, np.integer):
        return spaces.MultiDiscrete(box.high - box.low + 1, start=box.low)
    return box


def _box(spec: Any) -> Any:
    """Counters such as `step_count` are declared as choices, but are better read as numbers."""
    if not isinstance(spec, specs.Array):
        inner = {key: x for key, x in vars(spec).items() if isinstance(x, specs.Spec)}
        return spaces.Dict({key: _box(x) for key, x in inner.items()})
    dtype: Any = np.dtype(spec.dtype)
    if dtype.kind == "b":
        return spaces.Box(0, 1, spec.shape, dtype)
    widest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = (spec.minimum, spec.maximum) if isinstance(spec, specs.BoundedArray) else widest
    if spec.name == "step_count":  # It reaches the limit, which some specs leave out.
        high = widest[1]
    return spaces.Box(
        np.full(spec.shape, low, dtype), np.full(spec.shape, high, dtype), dtype=dtype
    )


def _arrays(obs: Any, space: Any) -> Any:
    if not isinstance(space, spaces.Dict):
        return jnp.asarray(obs, space.dtype).reshape(space.shape)
    fields = {key: obs[key] if isinstance(obs, Mapping) else getattr(obs, key) for key in space}
    return {key: _arrays(value, space[key]) for key, value in fields.items()}

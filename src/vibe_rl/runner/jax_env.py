"""A JAX environment, checked once and then seen with fixed shapes and dtypes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.pools import check_shape
from vibe_rl.env.wrappers import AutoResetWrapper
from vibe_rl.errors import UsageError
from vibe_rl.spaces import array_spec, checked_space
from vibe_rl.types import PyTree


class EnvStep(NamedTuple):
    obs: jax.Array
    state: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, jax.Array]  # Only the entries that are single numbers.
    final_obs: jax.Array | None  # Given by an environment that resets itself.


class JaxEnv:
    """One instance with its params bound. Params are constants, so they may decide shapes."""

    def __init__(self, env: Any, params: Any = None) -> None:
        # The collector resets by itself, and skips the work on steps where no episode ends.
        self.env = env.env if type(env) is AutoResetWrapper else env
        self.params = self.env.default_params() if params is None else params
        self.observation_space = checked_space(env.observation_space(self.params), "observation")
        self.action_space = checked_space(env.action_space(self.params), "action")
        limit = getattr(self.params, "max_steps", None)
        self.time_limit = None if limit is None else int(limit)

        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        start = jax.eval_shape(lambda key: self.env.reset(key, self.params), key)
        if not isinstance(start, tuple) or len(start) != 2:
            raise UsageError("A JAX environment's reset must return (obs, state).")
        check_shape(np.shape(start[0]), self.observation_space)
        # A state built from Python numbers only settles on its dtypes in the first step.
        self._state = None
        step = jax.eval_shape(self.step, key, start[1], array_spec(self.action_space))
        if jax.tree.map(np.shape, start[1]) != jax.tree.map(np.shape, step.state):
            raise UsageError(
                "A JAX environment's state must keep its structure and shapes, but reset gives "
                f"{jax.tree.map(np.shape, start[1])} and step {jax.tree.map(np.shape, step.state)}."
            )
        self._state = step.state

    def reset(self, key: jax.Array) -> tuple[jax.Array, PyTree]:
        obs, state = self.env.reset(key, self.params)
        return self._obs(obs), self._settled(state)

    def step(self, key: jax.Array, state: PyTree, action: jax.Array) -> EnvStep:
        result = self.env.step(key, state, action, self.params)
        if len(result) != 6:
            raise UsageError(
                "A JAX environment's step must return (obs, state, reward, terminated, truncated, "
                f"info), but returns {len(result)} values."
            )
        obs, state, reward, terminated, truncated, info = result
        numbers = {
            str(name): jnp.asarray(value, jnp.float32)
            for name, value in info.items()
            if name != "final_obs" and isinstance(value, jax.Array | int | float | np.number)
            if np.shape(value) == ()
        }
        return EnvStep(
            self._obs(obs),
            self._settled(state),
            _scalar(reward, jnp.float32, "reward"),
            _scalar(terminated, jnp.bool, "terminated"),
            _scalar(truncated, jnp.bool, "truncated"),
            numbers,
            self._obs(info["final_obs"]) if "final_obs" in info else None,
        )

    def _obs(self, obs: Any) -> jax.Array:
        check_shape(np.shape(obs), self.observation_space)
        return jnp.asarray(obs, array_spec(self.observation_space).dtype)

    def _settled(self, state: PyTree) -> PyTree:
        if self._state is None:
            return state
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._state)


def _scalar(value: Any, dtype: Any, name: str) -> jax.Array:
    if np.size(value) != 1:
        raise UsageError(f"The environment's {name} has shape {np.shape(value)}; give one value.")
    return jnp.asarray(value, dtype).reshape(())

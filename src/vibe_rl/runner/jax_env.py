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
        known = self.params
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(known)):
            # Under `jit_evaluate`. Traced values cannot decide a shape, so the defaults' will do.
            known = jax.tree.map(
                lambda given, default: default if isinstance(given, jax.core.Tracer) else given,
                known,
                self.env.default_params(),
            )
        self.observation_space = checked_space(env.observation_space(known), "observation")
        self.action_space = checked_space(env.action_space(known), "action")
        limit = getattr(known, "max_steps", None)
        self.time_limit = None if limit is None else int(limit)

        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        start = jax.eval_shape(lambda key: self.env.reset(key, self.params), key)
        if not isinstance(start, tuple) or len(start) != 2:
            raise UsageError("A JAX environment's reset must return (obs, state).")
        check_shape(np.shape(start[0]), self.observation_space)
        self._state = None
        self._state = self._state_spec(key, start[1])

    def _state_spec(self, key: jax.ShapeDtypeStruct, state: PyTree) -> PyTree:
        """A state built from Python numbers takes some steps to settle on its dtypes."""

        def wider(old: Any, new: Any) -> jax.ShapeDtypeStruct:
            narrows = jnp.issubdtype(old.dtype, jnp.floating) > jnp.issubdtype(
                new.dtype, jnp.floating
            )
            return jax.ShapeDtypeStruct(new.shape, old.dtype if narrows else new.dtype)

        for _ in range(len(jax.tree.leaves(state)) + 2):
            new = jax.eval_shape(self.step, key, state, array_spec(self.action_space)).state
            before, after = (jax.tree.map(np.shape, tree) for tree in (state, new))
            if before != after:
                raise UsageError(
                    "A JAX environment's state must keep its structure and shapes, but one step "
                    f"turns {before} into {after}."
                )
            old, state = state, jax.tree.map(wider, state, new)
            if jax.tree.leaves(old) == jax.tree.leaves(state):
                return state
        raise UsageError("A JAX environment's state must keep its dtypes, but they keep changing.")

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

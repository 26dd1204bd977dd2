"""A JAX environment, checked once and then seen with fixed shapes and dtypes."""

import copy
import functools
import logging
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.wrappers import AutoResetWrapper
from vibe_rl.errors import UsageError
from vibe_rl.runner.compile.identity import computation_identity
from vibe_rl.spaces.actions import check_action_space
from vibe_rl.spaces.extras import Shapes, extras_in
from vibe_rl.spaces.layout import Layout, leaves, nested_like, packed
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD, as_mask, choices, holds_mask, mask_in
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")


class EnvStep(NamedTuple):
    obs: PyTree  # Packed with its mask.
    state: PyTree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, jax.Array]  # Only the entries that are single numbers.
    final_obs: PyTree | None  # Given by an environment that resets itself.
    extras: dict[str, jax.Array] | None  # The entries of info that the agent asks for.


class JaxEnv:
    """One instance with its params bound. Params are constants, so they may decide shapes."""

    def __init__(self, env: Any, params: Any = None, keys: Sequence[str] = ()) -> None:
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
        self.observation_space = env.observation_space(known)
        self.action_space = env.action_space(known)
        self.layout = Layout(self.observation_space, keys)
        check_action_space(self.action_space)
        specs = (
            jax.ShapeDtypeStruct(part.space.shape, jax.dtypes.canonicalize_dtype(part.space.dtype))
            for part in leaves(self.action_space)
        )
        self.action_spec = nested_like(self.action_space, specs)
        own_limit = callable(getattr(env, "time_limit", None))
        limit = env.time_limit(known) if own_limit else getattr(known, "max_steps", None)
        self.time_limit = None if limit is None else int(limit)

        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        self._mask_size = sum(choices(self.action_space))
        self._has_method = callable(getattr(env, MASK_METHOD, None))
        self._mask_in_obs = holds_mask(self.observation_space)
        # Tracing a step, just below, finds a mask in its info.
        self.masked = self._mask_size > 0 and (self._mask_in_obs or self._has_method)
        self._extras: Shapes = {}
        self._state = None
        self._state = self._state_spec(key, jax.eval_shape(self.reset, key)[1])

    def with_extras(self, shapes: Shapes) -> "JaxEnv":
        """The environment whose steps carry these entries of `info`. It must have them all."""
        if not shapes:
            return self
        env = copy.copy(self)
        env._extras = shapes
        vars(env).pop("identity", None)
        jax.eval_shape(env.step, np.zeros(2, np.uint32), self._state, self.action_spec)
        return env

    def at(self, progress: jax.Array) -> "JaxEnv":
        """The environment that training meets once a share `progress` of its budget is spent."""
        if not callable(getattr(self.env, "curriculum", None)):
            return self
        staged = copy.copy(self)
        staged.params = self.env.curriculum(self.params, progress)
        structures: Any = jax.tree.structure(staged.params), jax.tree.structure(self.params)
        if structures[0] != structures[1]:
            raise UsageError("curriculum(params, progress) must return params like its argument.")
        return staged

    @functools.cached_property
    def identity(self) -> Hashable:
        """Equal for environments that compute the same. None where that cannot be told."""
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)

        def both(key: jax.Array, state: PyTree, action: jax.Array, progress: jax.Array) -> PyTree:
            staged = self.at(progress)
            envs = [self] if staged is self else [self, staged]
            return [(env.reset(key), env.step(key, state, action)) for env in envs]

        return computation_identity(both, key, self._state, self.action_spec, np.float32(0))

    def _state_spec(self, key: jax.ShapeDtypeStruct, state: PyTree) -> PyTree:
        """A state built from Python numbers takes some steps to settle on its dtypes."""

        def wider(old: Any, new: Any) -> jax.ShapeDtypeStruct:
            narrows = jnp.issubdtype(old.dtype, jnp.floating) > jnp.issubdtype(
                new.dtype, jnp.floating
            )
            return jax.ShapeDtypeStruct(new.shape, old.dtype if narrows else new.dtype)

        for _ in range(len(jax.tree.leaves(state)) + 2):
            step = jax.eval_shape(self.step, key, state, self.action_spec)
            new, self.info_dtypes = step.state, {name: x.dtype for name, x in step.info.items()}
            before, after = (jax.tree.map(np.shape, tree) for tree in (state, new))
            # The state's own classes may have any idea of equality.
            if jax.tree.flatten(before) != jax.tree.flatten(after):
                raise UsageError(
                    "A JAX environment's state must keep its structure and shapes, but one step "
                    f"turns {before} into {after}."
                )
            old, state = state, jax.tree.map(wider, state, new)
            if jax.tree.leaves(old) == jax.tree.leaves(state):
                return state
        raise UsageError("A JAX environment's state must keep its dtypes, but they keep changing.")

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        start = self.env.reset(key, self.params)
        if not isinstance(start, tuple) or len(start) != 2:
            raise UsageError("A JAX environment's reset must return (obs, state).")
        state = self._settled(start[1])
        return self._obs(start[0], self._asked(state)), state

    def step(self, key: jax.Array, state: PyTree, action: PyTree) -> EnvStep:
        result = self.env.step(key, state, action, self.params)
        if len(result) != 6:
            raise UsageError(
                "A JAX environment's step must return (obs, state, reward, terminated, truncated, "
                f"info), but returns {len(result)} values."
            )
        obs, state, reward, terminated, truncated, info = result
        found = ((str(name), _number(value)) for name, value in info.items() if name != "final_obs")
        numbers = {name: value for name, value in found if value is not None}
        state, mask = self._settled(state), info.get(MASK_KEY)
        if mask is not None and self._mask_size and not self.masked:
            self.masked = True
            log.warning(
                "A JAX environment's reset has no info, so each episode's first action is not "
                "masked. To mask it too, add the method action_masks(state, params)."
            )
        if "final_obs" in info:  # Then `obs` and `state` may be a new episode's, unlike `info`.
            final_obs = self._obs(info["final_obs"], info.get("final_action_mask", mask))
            if mask is not None and self.masked:
                ended = jnp.logical_or(terminated, truncated).reshape(())
                mask = None if self._has_method else self._mask(mask) | ended
        else:
            final_obs = None
        return EnvStep(
            self._obs(obs, self._asked(state) if mask is None else mask),
            state,
            _scalar(reward, jnp.float32, "reward"),
            _scalar(terminated, jnp.bool, "terminated"),
            _scalar(truncated, jnp.bool, "truncated"),
            numbers,
            final_obs,
            extras_in(info, self._extras, jnp) or None,
        )

    def sample(self, count: int) -> PyTree:
        """The first two observations of `count` episodes, packed but in their own dtypes."""

        def begin(key: jax.Array) -> list[jax.Array]:
            first, state = self.env.reset(key, self.params)
            action = jax.tree.map(jnp.zeros_like, self.action_spec)
            second = self.env.step(key, self._settled(state), action, self.params)[0]
            pairs = zip(self.layout.pick(first), self.layout.pick(second), strict=True)
            return [jnp.array(pair) for pair in pairs]

        keys = jax.random.split(jax.random.PRNGKey(0), count)
        return packed(jax.device_get(jax.jit(jax.vmap(begin))(keys)))

    def _obs(self, obs: Any, mask: Any) -> PyTree:
        self.layout.check(obs)
        parts = list(map(jnp.asarray, self.layout.pick(obs), self.layout.dtypes))
        if not self.masked:
            return packed(parts)
        if self._mask_in_obs:
            mask = mask_in(obs, self.observation_space, self._mask_size)
        return packed(parts, self._mask(mask))

    def _asked(self, state: PyTree) -> Any:
        wanted = self.masked and self._has_method and not self._mask_in_obs
        return getattr(self.env, MASK_METHOD)(state, self.params) if wanted else None

    def _mask(self, mask: Any) -> jax.Array:
        if mask is None:
            return jnp.ones(self._mask_size, bool)
        # Compiled code cannot refuse a value, so a mask of 0 and -inf has to be ruled out here.
        declared = self.observation_space[MASK_KEY] if self._mask_in_obs else None
        unsigned = declared is not None and all(
            np.all(getattr(part.space, "low", 0) >= 0) for part in leaves(declared)
        )
        if not unsigned and any(jnp.result_type(x).kind == "f" for x in jax.tree.leaves(mask)):
            raise UsageError(
                "A JAX environment's action mask must be booleans or integers, or else be in the "
                "observation with the bounds 0 and 1. True allows an action."
            )
        return as_mask(mask, self.action_space, self._mask_size, jnp)

    def _settled(self, state: PyTree) -> PyTree:
        if self._state is None:
            return state
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._state)


def _number(value: Any) -> jax.Array | None:
    """An entry of `info` as it is logged, or None. float32 would round a large whole number."""
    if not isinstance(value, jax.Array | int | float | np.number) or np.shape(value) != ():
        return None
    if isinstance(value, int | np.integer):  # A constant, which may be of any size.
        return jnp.int32(value) if -(2**31) <= value < 2**31 else None
    dtype = jnp.result_type(value)
    return jnp.asarray(value, dtype if jnp.issubdtype(dtype, jnp.integer) else jnp.float32)


def _scalar(value: Any, dtype: Any, name: str) -> jax.Array:
    if np.size(value) != 1:
        raise UsageError(f"The environment's {name} has shape {np.shape(value)}; give one value.")
    return jnp.asarray(value, dtype).reshape(())

"""Steps a JAX environment for a check, compiled and batched as in training."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.check.report import CannotContinue, Report, counted, described
from vibe_rl.env.check.subject import Outcome, checked_info, size_of
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD

_TRACE_ERRORS = (
    jax.errors.JAXTypeError,
    jax.errors.JAXIndexError,
    jax.errors.UnexpectedTracerError,
)
_STATE_FIX = "Make reset and step return states with the same structure, shapes and dtypes."


class JaxSubject:
    """Each instance traces afresh, so two of them differ if Python's randomness gets baked in."""

    kind = "JAX"
    limit_fix = "Set truncated after a number of steps, and give that number as params.max_steps."
    seed_fix = "Draw every random number from the key, and keep all that changes in the state."
    reset_mask_fix = (
        f"A JAX environment's reset has no info, so use obs[{MASK_KEY!r}] or a method "
        f"{MASK_METHOD}(state, params)."
    )

    def __init__(self, env: Any, params: Any, report: Report) -> None:
        self._env, self._params, self._report = env, params, report
        self.observation_space = env.observation_space(params)
        self.action_space = env.action_space(params)
        self.has_mask_method = callable(getattr(env, MASK_METHOD, None))
        limit = getattr(params, "max_steps", None)
        if limit is None and callable(getattr(env, "time_limit", None)):
            limit = env.time_limit(params)
        self.time_limit = None if limit is None else int(limit)

        self._reset = _compiled(self._traced_reset, "reset")
        self._step = _compiled(self._traced_step, "step")
        self._masks = _compiled(lambda state: env.action_masks(state, params), MASK_METHOD)
        self._rng = np.random.default_rng(0)
        self._state: Any = None

    def reset(self, seed: int | None) -> Outcome:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        obs, self._state = self._reset(self._key())
        return Outcome(_on_host(obs), {})

    def step(self, action: Any) -> Outcome:
        batch = jax.tree.map(lambda x: np.asarray(x)[None], action)
        outcome, self._state = self._step(self._key(), self._state, batch)
        return _on_host(outcome)

    def action_masks(self) -> Any:
        return _on_host(self._masks(self._state))

    def close(self) -> None:
        pass

    def _key(self) -> np.ndarray:
        return self._rng.integers(2**32, size=(1, 2), dtype=np.uint32)

    def _traced_reset(self, key: jax.Array) -> tuple[Any, Any]:
        result = self._env.reset(key, self._params)
        if not isinstance(result, tuple) or len(result) != 2:
            raise CannotContinue("reset does not return a pair. Return (obs, state).")
        return _arrays(result[0], "obs"), _arrays(result[1], "state")

    def _traced_step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Outcome, Any]:
        before = _types(state)  # Taken first, as a step may change a dict in place.
        result = self._env.step(key, state, action, self._params)
        if size_of(result) != 6:
            raise CannotContinue(
                f"step returns {counted(size_of(result), 'value')}. "
                "Return (obs, state, reward, terminated, truncated, info)."
            )
        names = ("obs", "state", "reward", "terminated", "truncated")
        obs, state, reward, terminated, truncated = map(_arrays, result, names)
        self._compare_states(before, _types(state))
        info = checked_info(self._report, result[5], "step")
        info = {MASK_KEY: _arrays(info[MASK_KEY], "mask")} if MASK_KEY in info else {}
        return Outcome(obs, info, reward, terminated, truncated), state

    def _compare_states(self, before: Any, after: Any) -> None:
        old_form: Any = jax.tree.structure(before)
        new_form = jax.tree.structure(after)
        if old_form != new_form:
            raise CannotContinue(f"step turns the state {old_form} into {new_form}. {_STATE_FIX}")
        pairs = zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True)
        for (path, old), new in pairs:
            name = f"state{jax.tree_util.keystr(path)}"
            if old.shape != new.shape:
                raise CannotContinue(
                    f"step changes the shape of {name} from {old.shape} to {new.shape}. "
                    f"{_STATE_FIX}"
                )
            if old.dtype != new.dtype:  # Training widens the dtype, but a user's own scan fails.
                message = f"step changes the dtype of {name} from {old.dtype} to {new.dtype}."
                self._report.add("warning", (name, "dtype"), f"{message} {_STATE_FIX}")


def _compiled(function: Callable[..., Any], method: str) -> Callable[..., Any]:
    """`function` for a batch, with a failure to trace it turned into a finding."""
    batched = jax.jit(jax.vmap(function))

    def call(*args: Any) -> Any:
        try:
            return batched(*args)
        except _TRACE_ERRORS as error:
            raise CannotContinue(
                f"JAX cannot trace {method}: {type(error).__name__}{_origin(error)}. Use jax.numpy "
                "and jnp.where in place of NumPy, if, int() and float(), and keep shapes fixed."
            ) from None

    return call


def _origin(error: Exception) -> str:
    """The innermost line of the environment's own code."""
    libraries = [Path(file).parent for file in (jax.__file__, np.__file__, __file__)]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(Path(frame.filename).is_relative_to(library) for library in libraries):
            return f" at {frame.filename}:{frame.lineno}, in `{frame.line}`"
    return ""


def _arrays(tree: Any, name: str) -> Any:
    def convert(path: Any, leaf: Any) -> jax.Array:
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise CannotContinue(
                f"{name}{jax.tree_util.keystr(path)} is {described(leaf)}, which JAX cannot hold. "
                "Use arrays, in tuples, dicts or NamedTuples."
            )
        return jnp.asarray(leaf)

    return jax.tree.map_with_path(convert, tree)


def _types(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _on_host(batch: Any) -> Any:
    """The only member of a batch, as NumPy values."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], batch)

"""Checks what a caller gives a policy, and packs it as a batch."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from vibe_rl.algorithms.base import Agent, Task
from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import Part, at_path, is_nested, leaves, nested_like, packed
from vibe_rl.spaces.masks import as_mask, choices, mask_in
from vibe_rl.spaces.nested_actions import each_part, rows_of
from vibe_rl.types import PyTree


def checked_batch(task: Task, obs: Any, mask: Any, xp: Any) -> tuple[PyTree, bool]:
    """The batch, and whether `obs` is a single observation. `xp` is jnp under a trace, or np."""
    layout = task.layout
    rows = zip(layout.parts, layout.pick(obs), layout.dtypes, strict=True)
    arrays = [_array(part, value, dtype, xp) for part, value, dtype in rows]
    single = arrays[0].ndim <= len(layout.parts[0].space.shape)
    leading = () if single else arrays[0].shape[:1]
    for part, array in zip(layout.parts, arrays, strict=True):
        if array.shape != leading + part.space.shape:
            raise UsageError(
                f"The policy takes {part.label} in the shape {part.space.shape}, or a whole batch "
                f"along a first axis, but got shape {array.shape}."
            )
        if xp is np:
            _check_values(part, array)
    size = sum(choices(task.action_space))
    if mask is None and size and isinstance(obs, Mapping):
        mask = mask_in(obs, task.observation_space, size)
    if mask is not None:
        if not size:
            raise UsageError(f"action_mask cannot apply to the actions {task.action_space}.")
        mask = _masks(mask, task.action_space, size, leading, xp)
    return packed([x[None] if single else x for x in arrays], mask), single


def checked_key(key: Any, deterministic: bool, *, traced: bool) -> Any:
    if key is None:
        if traced and not deterministic:
            raise UsageError("Under jax.jit or jax.vmap, sampling needs key=jax.random.key(...).")
        return None
    if deterministic:
        raise UsageError("A key is for sampling. Pass deterministic=False with it.")
    typed = jax.dtypes.issubdtype(getattr(key, "dtype", int), jax.dtypes.prng_key)
    if np.shape(key) != (() if typed else (2,)) or not (
        typed or getattr(key, "dtype", 0) == "uint32"
    ):
        raise UsageError(f"key must be one JAX key, such as jax.random.key(0), not {key!r:.60}.")
    return key


def checked_actions(agent: Agent, action: Any, count: int | None, xp: Any) -> Any:
    """Members of the action space, `count` or a single one, as a batch on the agent's scale."""
    space, parts = agent.task.action_space, []
    for part in leaves(space):
        try:
            value = at_path(action, part.path)
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"action lacks {part.name!r}, which {space} has.") from None
        parts.append(_members(value, part.space, count, xp))
    return agent.action_decoder.encode(nested_like(space, parts))


def _members(action: Any, space: Any, count: int | None, xp: Any) -> Any:
    shape = (() if count is None else (count,)) + space.shape
    try:
        array = xp.asarray(action, float)
    except (TypeError, ValueError):
        array = None
    if array is None or array.shape != shape:
        raise UsageError(f"action must be numbers of shape {shape}, but is {action!r:.80}.")
    array = array.reshape(-1, *space.shape)
    if isinstance(space, Box):
        sound = xp is not np or np.isfinite(array).all()
    else:
        index = array - np.broadcast_to(getattr(space, "start", 0), space.shape)[None]
        options = np.reshape(choices(space), (1, *space.shape))
        sound = xp is not np or ((index >= 0) & (index < options) & (index % 1 == 0)).all()
    if not sound:
        raise UsageError(f"The action {action!s:.80} is not in {space}.")
    return array


def _array(part: Part, value: Any, dtype: np.dtype, xp: Any) -> Any:
    try:
        array = xp.asarray(value)
        # Casting would turn a picture scaled to [0, 1] into zeros, and a NaN into any number.
        if xp is np and array.dtype.kind == "f" and dtype.kind != "f" and (array % 1 != 0).any():
            raise ValueError
        return xp.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(
            f"The policy takes {part.label} as a member of {part.space}, but got {value!r:.80}."
        ) from None


def _check_values(part: Part, array: np.ndarray) -> None:
    space = part.space
    if isinstance(space, Discrete | MultiDiscrete):
        count = space.n if isinstance(space, Discrete) else space.nvec
        if ((array < space.start) | (array >= space.start + count)).any():
            raise UsageError(f"The value of {part.label}, {array!s:.80}, is not in {space}.")
    elif array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UsageError(f"There is a NaN or an infinity in {part.label}.")


def _masks(mask: Any, space: Any, size: int, leading: tuple[int, ...], xp: Any) -> Any:
    """[B, size], from a mask for each observation or one for all."""
    count = leading[0] if leading else 1
    if leading and is_nested(space) and isinstance(mask, Mapping | tuple):
        with contextlib.suppress(UsageError, IndexError, TypeError):  # Or it is one for all.
            if {len(x) for x in jax.tree.leaves(each_part(xp.asarray, mask))} == {count}:
                return xp.stack(
                    [as_mask(rows_of(mask, at), space, size, xp) for at in range(count)]
                )
    elif leading and isinstance(mask, tuple) and len(mask) and np.ndim(mask[0]) == 2:
        mask = xp.concatenate([xp.asarray(entry) for entry in mask], axis=1)  # A batched Tuple.
    try:
        return xp.broadcast_to(as_mask(mask, space, size, xp)[None], (count, size))
    except UsageError:
        if not leading or not hasattr(mask, "__len__") or len(mask) != count:
            raise
    return xp.stack([as_mask(row, space, size, xp) for row in mask])

"""Tries an export on random inputs, so that a wrong one is never written."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

from vibe_rl.errors import UsageError
from vibe_rl.export.inputs import Inputs
from vibe_rl.export.parameters import parameters
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.spaces.actions import bounded
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.layout import at_path, leaves

Batch = dict[str, np.ndarray]

_MOST_ROWS, _FEWEST_ROWS, _MOST_ENTRIES = 200, 8, 2**20
_REACH = 255  # How far a Box's samples stray from 0. Further out, rounding swamps the comparison.
_TOLERANCE = 1e-3
# Rounding decides between two actions of nearly equal value, so one row in this many may differ.
_ROWS_PER_TIE = 50


def check_export(
    policy: Policy,
    inputs: Inputs,
    run: Callable[[Batch], Sequence[np.ndarray]],
    advice: str,
    *,
    stochastic: bool = False,
) -> None:
    """Refuse unless `run` gives the policy's actions, any next memory, and any parameters."""
    entries = sum(flat_size(x.space) for x in inputs.all)
    count = int(np.clip(_MOST_ENTRIES // entries, _FEWEST_ROWS, _MOST_ROWS))
    batch = random_batch(inputs, count)
    # By default, a GPU or TPU multiplies with so few digits that a sound export could be refused.
    with jax.default_matmul_precision("highest"):
        action, memory = policy.step(**inputs.for_policy(batch))
        expected = _parameters(policy, inputs, batch) if stochastic else ()
    found, parts, same = run(batch), leaves(policy.action_space), np.ones(count, bool)
    for part, members in zip(parts, found, strict=False):
        same &= _agree(members, at_path(action, part.path), part.space)
    if inputs.memory:
        same &= _agree(found[len(parts)], memory, inputs.memory.space)
    for theirs, ours in zip(found[::-1], expected[::-1], strict=False):
        close = np.isclose(theirs, ours[:, 0], rtol=_TOLERANCE, atol=_TOLERANCE)
        same &= close.reshape(count, -1).all(axis=1)
    if (wrong := count - same.sum()) > max(1, count // _ROWS_PER_TIE):
        raise UsageError(
            f"The export differs from the policy on {wrong} of {count} random observations, so "
            f"nothing was written. {advice}"
        )


def _parameters(policy: Policy, inputs: Inputs, batch: Batch) -> Sequence[jax.Array]:
    agent, weights, _ = parts_of(policy)
    rows = jax.vmap(lambda w, row: parameters(agent, w, *inputs.for_agent(row)), (None, 0))
    return jax.jit(rows)(weights, batch)


def random_batch(inputs: Inputs, count: int) -> Batch:
    random = np.random.default_rng(0)
    batch = {}
    for x in inputs.all:
        if any(x is mask for mask in inputs.masks):  # Some rows allow nearly all, and some none.
            values = random.random((count, *x.space.shape)) < _by_row(random, count, x.space)
        else:
            values = _members(random, count, x.space)
        batch[x.name] = values.astype(x.space.dtype)
    return batch


def _members(random: np.random.Generator, count: int, space: Any) -> np.ndarray:
    shape = count, *space.shape
    if isinstance(space, MultiBinary) or space.dtype == bool:
        return random.integers(2, size=shape)
    if not isinstance(space, Box):
        options = space.n if isinstance(space, Discrete) else space.nvec
        return space.start + random.integers(options, size=shape)
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    centre = np.clip(0, low, high)
    low, high = np.maximum(low, centre - _REACH), np.minimum(high, centre + _REACH)
    # Inputs that are all large would saturate the network, and hide a fault in it.
    spread = np.maximum(high - low, 1) ** -_by_row(random, count, space)
    values = centre + spread * (random.uniform(low, high, shape) - centre)
    return values if space.dtype.kind == "f" else values.round()


def _by_row(random: np.random.Generator, count: int, space: Any) -> np.ndarray:
    """A number from 0 to 1 for each row. A fifth of them are 0."""
    return random.uniform(-0.25, 1, (count, *(1 for _ in space.shape))).clip(0)


def _agree(found: np.ndarray, expected: np.ndarray, space: Any) -> np.ndarray:
    """[B]: in which rows two batches of members of `space` differ by no more than rounding."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return np.zeros(len(expected), bool)
    same = found == expected
    if isinstance(space, Box):
        low, high = (np.where(bounded(space), x, 0).astype(float) for x in (space.low, space.high))
        size = np.where(bounded(space), (high - low) / 2, 1 + np.abs(expected.astype(float)))
        grain = 4 * float(np.finfo(space.dtype).eps) if space.dtype.kind == "f" else 0  # type: ignore[type-var]
        with np.errstate(invalid="ignore"):
            gap = np.abs(found.astype(float) - expected)
            same |= gap <= _TOLERANCE * size + grain * np.abs(expected.astype(float))
        same |= np.isnan(found) & np.isnan(expected)
    return same.reshape(len(expected), -1).all(axis=1)

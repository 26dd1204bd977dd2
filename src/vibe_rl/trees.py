"""Pytrees whose arrays share their leading axes, and the names of their leaves."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vibe_rl.types import PyTree


def merge_time(rollout: PyTree) -> PyTree:
    """[T, N, ...] as [T * N, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)


def in_pieces(function: Callable[[PyTree], PyTree], batch: PyTree, size: int) -> PyTree:
    """`function(batch)`, worked out `size` rows at a time to bound the memory that it takes."""
    count = len(jax.tree.leaves(batch)[0])
    if count <= size:
        return function(batch)
    pieces = -(-count // size)
    rows = jnp.minimum(jnp.arange(pieces * -(-count // pieces)), count - 1).reshape(pieces, -1)
    results = jax.lax.map(lambda some: function(take_rows(batch, some)), rows)
    return jax.tree.map(lambda x: x[:count], merge_time(results))


def take_rows(tree: PyTree, rows: jax.Array) -> PyTree:
    return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), tree)


def by_name(tree: PyTree) -> dict[str, Any]:
    """The leaves under their dotted paths, as a policy file names them."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}

"""Loops and branches over a rollout's time axis, which suit a CPU and a GPU in different forms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_accelerator, tuned_for_cpu
from vibe_rl.types import PyTree

Pair = tuple[jax.Array, jax.Array]


def rollout_unroll() -> int:
    """The steps to unroll. On an accelerator, that lets kernels fuse across them."""
    return 8 if tuned_for_accelerator() else 1


def where_rows(rows: jax.Array, new: Callable[[], PyTree], old: PyTree) -> PyTree:
    """`new()` in the flagged `rows`, and `old` in the others.

    A CPU skips `new` if no row needs it. On an accelerator, a branch costs a trip to the host.
    """

    def choose(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(rows.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    def merged() -> PyTree:
        return jax.tree.map(choose, new(), old)

    return jax.lax.cond(rows.any(), merged, lambda: old) if tuned_for_cpu() else merged()


def where_due(
    due: jax.Array, renew: Callable[[PyTree, PyTree], PyTree], source: PyTree, old: PyTree
) -> PyTree:
    """`renew(source, old)` if `due`, and otherwise `old`. As above, only a CPU branches."""
    if tuned_for_cpu():
        return jax.lax.cond(due, lambda: renew(source, old), lambda: old)
    return jax.tree.map(lambda new, old: jnp.where(due, new, old), renew(source, old), old)


def running_sums(
    values: jax.Array, weights: jax.Array, first: jax.Array | int = 0, *, reverse: bool = False
) -> jax.Array:
    """`out[t] = values[t] + weights[t] * out[t - 1]` for [T, N], with `first` before the start.

    A CPU runs the plain loop as one kernel. An accelerator would launch kernels for every step, so
    it takes log T rounds instead.
    """
    first = jnp.broadcast_to(jnp.asarray(first, values.dtype), values.shape[1:])
    if tuned_for_accelerator():
        return in_rounds(values, weights, first, reverse)

    def step(total: jax.Array, row: Pair) -> Pair:
        total = row[0] + row[1] * total
        return total, total

    return jax.lax.scan(step, first, (values, weights), reverse=reverse)[1]


def in_rounds(values: jax.Array, weights: jax.Array, first: jax.Array, reverse: bool) -> jax.Array:
    def combine(earlier: Pair, later: Pair) -> Pair:
        return later[0] + later[1] * earlier[0], later[1] * earlier[1]

    sums, products = jax.lax.associative_scan(combine, (values, weights), reverse=reverse)
    return sums + products * first[None]


def episode_sums(
    values: jax.Array, ended: jax.Array, so_far: jax.Array, discount: float = 1
) -> Pair:
    """Each step's total within its episode [T, N], and the unfinished episodes' totals [N]."""
    follows_on = jnp.concatenate([jnp.ones_like(ended[:1]), ~ended[:-1]])
    totals = running_sums(values, discount * follows_on.astype(values.dtype), so_far)
    return totals, jnp.where(ended[-1], 0, totals[-1])

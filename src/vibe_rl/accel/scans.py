"""Discounted running sums over a rollout's time axis."""

import jax
import jax.numpy as jnp

Pair = tuple[jax.Array, jax.Array]


def running_sums(
    values: jax.Array, weights: jax.Array, first: jax.Array | int = 0, *, reverse: bool = False
) -> jax.Array:
    """`out[t] = values[t] + weights[t] * out[t - 1]` for [T, N], with `first` before the start.

    A CPU runs the plain loop as one kernel. An accelerator would launch kernels for every step, so
    it takes log T rounds instead.
    """
    first = jnp.broadcast_to(jnp.asarray(first, values.dtype), values.shape[1:])
    if jax.default_backend() != "cpu":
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

"""The lowest entries of each row, without XLA's sort, which calls a comparison for every pair."""

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_cpu

_MAX_PASSES = 12


def lowest(rows: jax.Array, count: int) -> jax.Array:
    """The `count` lowest of each row of [B, n], in any order."""
    width = rows.shape[1]
    if not tuned_for_cpu() or width - count > _MAX_PASSES:
        return jnp.sort(rows, axis=1)[:, :count]
    for last in reversed(range(count, width)):  # The last entry takes the place of the highest.
        highest = jnp.argmax(rows, axis=1)[:, None] == jnp.arange(last)[None]
        rows = jnp.where(highest, rows[:, last:], rows[:, :last])
    return rows

"""Work on quantiles as short loops over whole rows of the batch, which a CPU vectorises well."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_cpu

_MAX_DROPPED = 12
_MIN_PAIRS = 2**15  # Fewer fit in the cache, and are quicker all at once.

Elementwise = Callable[..., jax.Array]


def lowest(rows: jax.Array, count: int) -> jax.Array:
    """The `count` lowest of each row of [B, n], in any order.

    XLA's sort calls a comparison for every pair. Here each column passes by the highest so far,
    and what comes out at the end is kept.
    """
    dropped = rows.shape[1] - count
    if not tuned_for_cpu() or dropped > _MAX_DROPPED:
        return jnp.sort(rows, axis=1)[:, :count]

    def step(highest: list[jax.Array], x: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        kept = []
        for high in highest:
            kept.append(jnp.maximum(high, x))
            x = jnp.minimum(high, x)
        return kept, x

    return jax.lax.scan(step, list(rows.T[:dropped]), rows.T[dropped:])[1].T


def sum_over_pairs(
    loss: Elementwise, estimates: jax.Array, samples: jax.Array, weights: jax.Array, *constants: Any
) -> jax.Array:
    """The sum [B] of `loss(sample - estimate, weight, *constants)` over each row's pairs.

    `estimates` is [B, Q] with `weights` [Q], and `samples` is [B, K].
    """
    if tuned_for_cpu() and estimates.size * samples.shape[1] >= _MIN_PAIRS:
        return _summed(loss, estimates.T, samples.T, (weights[:, None], *constants))
    errors = samples[:, None, :] - estimates[:, :, None]
    return loss(errors, weights[None, :, None], *constants).sum(axis=(1, 2))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summed(loss: Elementwise, estimates: jax.Array, samples: jax.Array, fixed: Any) -> jax.Array:
    return _with_slopes(loss, estimates, samples, fixed)[0]


@_summed.defjvp
def _summed_jvp(loss: Elementwise, values: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    total, *slopes = _with_slopes(loss, *values)
    return total, (slopes[1] * tangents[1]).sum(axis=0) - (slopes[0] * tangents[0]).sum(axis=0)


def _with_slopes(loss: Elementwise, estimates: jax.Array, samples: jax.Array, fixed: Any) -> Any:
    """One pass gives the sum and its derivatives too, so the pairs are never all in memory."""

    def step(sums: Any, sample: jax.Array) -> Any:
        errors = sample[None] - estimates
        value, slope = jax.jvp(lambda x: loss(x, *fixed), (errors,), (jnp.ones_like(errors),))
        return (sums[0] + value, sums[1] + slope), slope.sum(axis=0)

    (totals, by_estimate), by_sample = jax.lax.scan(step, (jnp.zeros_like(estimates),) * 2, samples)
    return totals.sum(axis=0), by_estimate, by_sample

"""A gradient step, and a compiled loop of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from vibe_rl.accel.batching import stacked_means
from vibe_rl.types import Metrics, PyTree


def gradient_step(
    optimizer: optax.GradientTransformation,
    opt_state: PyTree,
    loss_fn: Callable[..., tuple[jax.Array, Metrics]],
    network: PyTree,
    *args: Any,
) -> tuple[PyTree, PyTree, jax.Array, Metrics]:
    """Descend `loss_fn(network, *args)`. Return the network, `opt_state`, loss and metrics."""
    (loss, metrics), grads = jax.value_and_grad(loss_fn, has_aux=True)(network, *args)
    updates, opt_state = optimizer.update(grads, opt_state, network)
    return optax.apply_updates(network, updates), opt_state, loss, metrics


def repeat(
    step: Callable[[PyTree, jax.Array], tuple[PyTree, Metrics]],
    carry: PyTree,
    count: int | jax.Array,
    stop: Callable[[Metrics], jax.Array] | None = None,
) -> tuple[PyTree, Metrics]:
    """Call `step(carry, index)` `count` times. Return the carry and the means of its metrics.

    The metric `updates` counts the steps. Any step but the first whose metrics meet `stop` is
    undone, and ends the loop.
    """

    @jax.jit  # Traced once, for both the names of the metrics and the loop.
    def once(carry: PyTree, index: jax.Array) -> PyTree:
        carry, metrics = step(carry, index)
        return carry, stacked_means(metrics)

    def advance(old: PyTree) -> PyTree:
        carry, steps, totals, stopped = old
        carry, means = once(carry, steps)
        new = carry, steps + 1, optax.tree.add(totals, means), stopped
        if stop is None:
            return new
        stopped = stop(_unstacked(means)) & (steps > 0)
        return optax.tree.where(stopped, (*old[:3], stopped), new)

    totals = optax.tree.zeros_like(once.eval_shape(carry, jnp.int32(0))[1])
    start = carry, jnp.int32(0), totals, jnp.bool(False)
    if stop is None:  # A GPU runs a loop of known length without asking the host.
        carry, steps, totals, _ = jax.lax.fori_loop(0, count, lambda _, x: advance(x), start)
    else:
        carry, steps, totals, _ = jax.lax.while_loop(
            lambda x: (x[1] < count) & ~x[3], advance, start
        )
    means = jax.tree.map(lambda total: total / jnp.maximum(steps, 1), totals)
    return carry, {**_unstacked(means), "updates": steps}


def _unstacked(groups: dict[tuple[str, ...], jax.Array]) -> Metrics:
    return {name: x for names, row in groups.items() for name, x in zip(names, row, strict=True)}

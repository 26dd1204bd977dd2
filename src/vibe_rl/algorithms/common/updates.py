"""A gradient step, and a compiled loop of them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from vibe_rl.accel.batching import stacked_means
from vibe_rl.accel.kernels.adam import apply_gradients
from vibe_rl.errors import UsageError
from vibe_rl.nn.training_mode import in_training_mode, split_buffers
from vibe_rl.types import Metrics, PyTree


def init_optimizer(optimizer: optax.GradientTransformation, network: PyTree) -> PyTree:
    """The first `opt_state` for `gradient_step`."""
    return optimizer.init(split_buffers(network)[0])


def gradient_step(
    optimizer: optax.GradientTransformation,
    opt_state: PyTree,
    loss_fn: Callable[..., tuple[jax.Array, Metrics]],
    network: PyTree,
    *args: Any,
    key: jax.Array,
) -> tuple[PyTree, PyTree, jax.Array, Metrics]:
    """Descend `loss_fn(network, *args)`. Return the network, `opt_state`, loss and metrics.

    The loss meets the network in training mode, whose randomness comes from `key`.
    """
    weights, buffers = split_buffers(network)

    def objective(weights: PyTree) -> tuple[jax.Array, tuple[Metrics, PyTree]]:
        network = eqx.combine(weights, buffers)
        result, network = in_training_mode(lambda network: loss_fn(network, *args), network, key)
        pair = isinstance(result, tuple) and len(result) == 2
        if not (pair and jnp.shape(result[0]) == () and isinstance(result[1], dict)):
            raise UsageError("A loss must return a pair: one number, and a dict of metrics.")
        return result[0], (result[1], split_buffers(network)[1])

    (loss, (metrics, moved)), grads = jax.value_and_grad(objective, has_aux=True)(weights)
    # Line searches, and schedules that watch the loss, ask for these.
    more = {"value": loss, "grad": grads, "value_fn": lambda weights: objective(weights)[0]}
    new, opt_state = apply_gradients(optimizer, grads, opt_state, weights, **more)
    return eqx.combine(new, moved), opt_state, loss, metrics


def repeat(
    step: Callable[[PyTree, jax.Array], tuple[PyTree, Metrics]],
    carry: PyTree,
    count: int | jax.Array,
    stop: Callable[[Metrics], jax.Array] | None = None,
    *,
    stop_every: int | None = None,
) -> tuple[PyTree, Metrics]:
    """Call `step(carry, index)` `count` times. Return the carry and the means of its metrics.

    The metric `updates` counts the steps. Any step but the first whose metrics meet `stop` is
    undone, and ends the loop. With `stop_every`, only the last of each group of that many steps is
    tested, and it is kept.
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
        if stop_every is not None:
            return *new[:3], stop(_unstacked(means)) & ((steps + 1) % stop_every == 0)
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


def alternate(
    often: Callable[[PyTree, jax.Array], tuple[PyTree, Metrics]],
    times: int,
    once: Callable[[PyTree, jax.Array], tuple[PyTree, Metrics]],
    carry: PyTree,
    rounds: jax.Array,
    key: jax.Array,
) -> tuple[PyTree, Metrics]:
    """In each of `rounds`, call `often(carry, key)` that many `times`, and then `once`.

    The metric `updates` counts the calls of `often`. With whole rounds, the loop has no branch.
    """

    def step(carry: PyTree, index: jax.Array) -> tuple[PyTree, Metrics]:
        keys = jax.random.split(jax.random.fold_in(key, index), times + 1)
        carry, metrics = repeat(lambda carry, at: often(carry, keys[at]), carry, times)
        del metrics["updates"]
        carry, more = once(carry, keys[times])
        return carry, metrics | more

    carry, metrics = repeat(step, carry, rounds)
    return carry, metrics | {"updates": times * metrics["updates"]}


def _unstacked(groups: dict[tuple[str, ...], jax.Array]) -> Metrics:
    return {name: x for names, row in groups.items() for name, x in zip(names, row, strict=True)}

"""Many small array operations as one, since launching a kernel costs more than its arithmetic."""

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from vibe_rl.accel.switch import is_plain
from vibe_rl.sharding import on_mesh
from vibe_rl.types import Metrics, PyTree

# The most parameters whose gradients and moments are one vector. It decides a checkpoint's layout.
_FLAT_LIMIT = 2**16

# Within `unaligned_writes(True)`, a ring may have been filled by writes of another length.
unaligned_writes = jax.make_user_context(False)


def flattened(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer` on one vector, for a small network. It must treat every array alike."""

    def is_small(tree: PyTree) -> bool:
        return optax.tree.size(tree) <= _FLAT_LIMIT

    def flat(tree: PyTree) -> jax.Array:
        return ravel_pytree(tree)[0]

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if not is_small(grads):
            return optimizer.update(grads, state, params)
        vector, unravel = ravel_pytree(grads)
        if is_plain():  # The state is stored flat all the same, so a run can resume either way.
            trees = jax.tree.map(lambda x: unravel(x) if x.ndim else x, state)
            updates, trees = optimizer.update(grads, trees, params)
            return updates, jax.tree.map(lambda x, new: flat(new).reshape(x.shape), state, trees)
        updates, state = optimizer.update(vector, state, flat(params))
        return unravel(updates), state

    return optax.GradientTransformation(
        lambda params: optimizer.init(flat(params) if is_small(params) else params), update
    )


def squared_norm(x: jax.Array) -> jax.Array:
    # `vdot` flattens, which would gather an array that devices share.
    return jnp.sum(x * x) if on_mesh() or is_plain() else jnp.vdot(x, x)


def stacked_means(metrics: Metrics) -> dict[tuple[str, ...], jax.Array]:
    """The mean of each metric. Those of one shape share a vector, under a tuple of their names."""
    groups: dict[object, list[str]] = {}
    for name, value in metrics.items():
        groups.setdefault(name if is_plain() else jnp.shape(value), []).append(name)
    return {
        tuple(names): jnp.stack([jnp.ravel(metrics[x]) for x in names], dtype=jnp.float32).mean(1)
        for names in groups.values()
    }


def write_ring(store: jax.Array, new: jax.Array, position: jax.Array) -> jax.Array:
    """`store` with the rows `new` from `position` on. Every write must have as many rows."""
    # If no write wraps round, it is one block copy. But that would gather a split buffer.
    if len(store) % len(new) == 0 and not (on_mesh() or is_plain() or unaligned_writes.value):
        return jax.lax.dynamic_update_slice_in_dim(store, new, position, 0)
    rows = (position + jnp.arange(len(new))) % len(store)
    return store.at[rows].set(new, unique_indices=True, mode="promise_in_bounds")

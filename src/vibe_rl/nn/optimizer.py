"""Adam with gradient clipping, for a learning rate that is traced."""

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from vibe_rl.types import PyTree

# Up to this many parameters, launching a kernel for each array costs more than the arithmetic, so
# gradients and moments are one flat vector. This decides the layout of a checkpoint.
_FLAT_LIMIT = 2**16


def adam_init(params: PyTree) -> optax.OptState:
    return optax.scale_by_adam().init(ravel_pytree(params)[0] if _is_small(params) else params)


def adam_step(
    params: PyTree,
    grads: PyTree,
    state: optax.OptState,
    *,
    lr: jax.Array,
    max_grad_norm: float | None = None,
    eps: float = 1e-8,
) -> tuple[PyTree, optax.OptState]:
    """One descent step, after scaling the gradient down to a global norm of `max_grad_norm`."""
    grads, unflatten = ravel_pytree(grads) if _is_small(params) else (grads, lambda tree: tree)
    if max_grad_norm is not None:
        norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(grads)))
        grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
    direction, state = optax.scale_by_adam(eps=eps).update(grads, state)
    return optax.tree.add_scale(params, -lr, unflatten(direction)), state


def _is_small(params: PyTree) -> bool:
    return sum(leaf.size for leaf in jax.tree.leaves(params)) <= _FLAT_LIMIT

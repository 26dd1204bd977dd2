"""Adam with gradient clipping, for a learning rate that is traced."""

import jax
import jax.numpy as jnp
import optax

from vibe_rl.types import PyTree


def adam_init(params: PyTree) -> optax.OptState:
    return optax.scale_by_adam().init(params)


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
    if max_grad_norm is not None:
        shrink = max_grad_norm / jnp.maximum(optax.tree.norm(grads), max_grad_norm)
        grads = optax.tree.scale(shrink, grads)
    direction, state = optax.scale_by_adam(eps=eps).update(grads, state)
    return optax.tree.add_scale(params, -lr, direction), state

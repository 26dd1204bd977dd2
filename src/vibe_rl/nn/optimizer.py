"""Adam and RMSprop with gradient clipping, for a learning rate that is traced."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from vibe_rl.sharding import on_mesh
from vibe_rl.types import PyTree

# Up to this many parameters, launching a kernel for each array costs more than the arithmetic, so
# gradients and moments are one flat vector. This decides the layout of a checkpoint.
_FLAT_LIMIT = 2**16


def adam(eps: float = 1e-8) -> optax.GradientTransformation:
    return optax.scale_by_adam(eps=eps)


def rmsprop() -> optax.GradientTransformation:
    """With the constants of A2C in Stable-Baselines3."""
    return optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False)


def optimizer_init(rule: optax.GradientTransformation, params: PyTree) -> optax.OptState:
    return rule.init(ravel_pytree(params)[0] if _is_small(params) else params)


def optimizer_step(
    rule: optax.GradientTransformation,
    params: PyTree,
    grads: PyTree,
    state: optax.OptState,
    *,
    lr: jax.Array,
    max_grad_norm: float | None = None,
) -> tuple[PyTree, optax.OptState]:
    """One descent step, after scaling the gradient down to a global norm of `max_grad_norm`."""
    grads, unflatten = ravel_pytree(grads) if _is_small(params) else (grads, lambda tree: tree)
    if max_grad_norm is not None:
        norm = jnp.sqrt(sum(map(_squared_norm, jax.tree.leaves(grads))))
        grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
    direction, state = rule.update(grads, state)
    return optax.tree.add_scale(params, -lr, unflatten(direction)), state


adam_init = functools.partial(optimizer_init, adam())
adam_step = functools.partial(optimizer_step, adam())


def _squared_norm(leaf: jax.Array) -> jax.Array:
    # `vdot` flattens, which would gather an array that devices share.
    return jnp.sum(leaf * leaf) if on_mesh() else jnp.vdot(leaf, leaf)


def _is_small(params: PyTree) -> bool:
    return sum(leaf.size for leaf in jax.tree.leaves(params)) <= _FLAT_LIMIT

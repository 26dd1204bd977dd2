"""The built-in optimisers, as Optax transformations whose learning rate may be traced."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax

from vibe_rl.accel.batching import flattened, squared_norm
from vibe_rl.types import PyTree

OptimizerName = Literal["adam", "rmsprop"]


def named_optimizer(
    name: OptimizerName,
    lr: float | jax.Array,
    *,
    eps: float = 1e-8,
    max_grad_norm: float | None = None,
) -> optax.GradientTransformation:
    """Clip the gradient to a global norm, and take a step as PyTorch's optimiser of that name does.

    It is no `optax.chain`, because checkpoints hold the moments with no tuple around them.
    """
    rmsprop = optax.scale_by_rms(decay=0.99, eps=eps, eps_in_sqrt=False)
    scaling = rmsprop if name == "rmsprop" else optax.scale_by_adam(eps=eps)

    def direction(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if max_grad_norm is not None:
            norm = jnp.sqrt(sum(map(squared_norm, jax.tree.leaves(grads))))
            grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
        return scaling.update(grads, state)

    inner = flattened(optax.GradientTransformation(scaling.init, direction))

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        updates, state = inner.update(grads, state, params)
        return optax.tree.scale(-lr, updates), state

    return optax.GradientTransformation(inner.init, update)

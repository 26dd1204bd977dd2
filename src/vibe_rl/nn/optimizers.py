"""The built-in optimisers, as Optax transformations whose learning rate may be traced."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax

from vibe_rl.accel.batching import flattened, squared_norm
from vibe_rl.accel.kernels.adam import AdamSettings, fusable_adam
from vibe_rl.types import PyTree

OptimizerName = Literal["adam", "adamw", "rmsprop", "rmsprop_tf", "sgd"]

_ADAMW_DECAY = 0.01


def named_optimizer(
    name: OptimizerName,
    lr: float | jax.Array,
    *,
    eps: float = 1e-8,
    weight_decay: float | None = None,
    max_grad_norm: float | None = None,
    b1: float | None = None,
    b2: float | None = None,
) -> optax.GradientTransformation:
    """Clip the gradient to a global norm, and take a step as PyTorch's optimiser of that name does.

    So `adamw` decays the weights apart from the gradient, by 0.01 unless told otherwise, and the
    others add the decay to the gradient. `b1` is the decay of Adam's mean gradient, or the others'
    momentum, and `b2` is that of the mean square. `rmsprop_tf` is TensorFlow's RMSprop, whose mean
    square starts at 1 and has `eps` inside its root. The result is no `optax.chain`, because
    checkpoints hold the moments with no tuple around them.
    """
    if is_adam := name in ("adam", "adamw"):
        b1 = 0.9 if b1 is None else b1
        scaling = optax.scale_by_adam(b1, 0.999 if b2 is None else b2, eps=eps)
    else:
        tf, decay = name == "rmsprop_tf", 0.99 if b2 is None else b2
        rms = optax.scale_by_rms(decay, eps, initial_scale=float(tf), eps_in_sqrt=tf)
        scaling = optax.identity() if name == "sgd" else rms
        scaling = scaling if b1 is None else optax.chain(scaling, optax.trace(b1))
    adamw_decay = _ADAMW_DECAY if weight_decay is None else weight_decay

    def direction(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if max_grad_norm is not None:
            norm = jnp.sqrt(sum(map(squared_norm, jax.tree.leaves(grads))))
            grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
        if name == "adamw":
            updates, state = scaling.update(grads, state)
            return optax.tree.add_scale(updates, adamw_decay, params), state
        if weight_decay is not None:
            grads = optax.tree.add_scale(grads, weight_decay, params)
        return scaling.update(grads, state)

    inner = flattened(optax.GradientTransformation(scaling.init, direction))

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        updates, state = inner.update(grads, state, params)
        return optax.tree.scale(-lr, updates), state

    optimizer = optax.GradientTransformation(inner.init, update)
    if not is_adam or b2 is not None:
        return optimizer
    coupled, decoupled = (None, adamw_decay) if name == "adamw" else (weight_decay, None)
    return fusable_adam(optimizer, AdamSettings(lr, eps, max_grad_norm, coupled, decoupled, b1))

"""Clipping, Adam and the change of the weights, as one kernel that works in place."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from vibe_rl.accel.kernels import library
from vibe_rl.types import PyTree

_WORTH_A_THREAD = 2**15  # Weights.
_MAX_PARTS = 16


class AdamSettings(NamedTuple):
    lr: Any
    eps: Any
    max_grad_norm: Any  # Or None.
    coupled_decay: Any  # Added to the gradient.
    decoupled_decay: Any  # Added to the step, as in AdamW.
    b1: Any


class FusableAdam(optax.GradientTransformation):
    """An ordinary transformation, which `apply_gradients` knows to be Adam with these settings."""

    settings: AdamSettings


def fusable_adam(optimizer: optax.GradientTransformation, settings: AdamSettings) -> FusableAdam:
    marked = FusableAdam(*optimizer)
    marked.settings = settings
    return marked


def apply_gradients(
    optimizer: optax.GradientTransformation,
    grads: PyTree,
    state: PyTree,
    weights: PyTree,
    **more: Any,
) -> tuple[PyTree, PyTree]:
    """The new weights and the optimiser's new state. `more` is for optimisers that take more."""
    settings, leaves = getattr(optimizer, "settings", None), jax.tree.leaves(weights)
    fusable = isinstance(settings, AdamSettings) and leaves and library.fits(*leaves)
    if settings and fusable and _belong_to(leaves, grads, state) and not library.obstacle():
        return _step(settings, grads, state, weights)
    updates, state = optax.with_extra_args_support(optimizer).update(grads, state, weights, **more)
    return optax.apply_updates(weights, updates), state


def _belong_to(weights: list[Any], grads: PyTree, state: Any) -> bool:
    """The kernel trusts these shapes. Given another network's state, optax raises the error."""
    moments = getattr(state, "mu", None), getattr(state, "nu", None)
    parts = [jax.tree.leaves(part) for part in (weights, grads, *moments)]
    own, gradient, mean, square = ([jnp.shape(x) for x in part] for part in parts)
    flat = [(optax.tree.size(weights),)]
    fitting = gradient == own and mean == square and mean in (own, flat)
    return fitting and all(library.fits(*part) for part in parts)


def _step(settings: AdamSettings, grads: PyTree, state: Any, weights: PyTree) -> Any:
    changing, tree = jax.tree.flatten((state.count, weights, state.mu, state.nu))
    numbers = [
        jnp.asarray(0 if x is None else x, jnp.float32) for x in (*settings, 1 - settings.b1)
    ]
    fixed = [*numbers, *jax.tree.leaves(grads)]
    arrays, moments = len(jax.tree.leaves(weights)), len(jax.tree.leaves(state.mu))
    parts = min(max(optax.tree.size(weights) // _WORTH_A_THREAD, 1), _MAX_PARTS)
    options = arrays, moments, settings.max_grad_norm is not None, parts
    aliases = {len(fixed) + index: index for index in range(len(changing))}
    results = library.call("adam", options, changing, [*fixed, *changing], aliases)
    count, weights, mu, nu = jax.tree.unflatten(tree, results)
    return weights, state._replace(count=count, mu=mu, nu=nu)

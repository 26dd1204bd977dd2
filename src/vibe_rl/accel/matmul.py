"""The matrix product of a layer, in the forms that XLA runs fastest on a CPU."""

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_cpu
from vibe_rl.sharding import split_rows

# With a side this narrow, calling the matrix library costs more than the work.
_NARROW = 4


def matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight`, for [B, inputs] and [inputs, outputs]."""
    return split_rows((_product if tuned_for_cpu() else jnp.matmul)(split_rows(x), weight))


def _by_shape(x: jax.Array, weight: jax.Array) -> jax.Array:
    inputs, outputs = weight.shape
    if 0 < inputs == x.shape[1] <= _NARROW:  # Elementwise, so it fuses with the activation.
        first, *others = (x[:, k : k + 1] * weight[k : k + 1] for k in range(inputs))
        return sum(others, first)
    if 1 < outputs <= _NARROW:  # XLA writes its own code for a product with a vector.
        return jnp.stack([x @ column for column in weight.T], axis=1)
    return x @ weight


def _forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _by_shape(x, weight), (x, weight)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Only a slower library takes a transposed left side, so the narrower side is copied first."""
    x, weight = saved
    hold = jax.lax.optimization_barrier
    if 1 < grad.shape[1] <= _NARROW:
        by_weight = jnp.stack([column @ x for column in grad.T], axis=1)
    elif grad.shape[1] < x.shape[1]:
        by_weight = hold(hold(grad.T) @ x).T
    else:
        by_weight = hold(x.T) @ grad
    return _by_shape(grad, weight.T), by_weight


_product = jax.custom_vjp(_by_shape)
_product.defvjp(_forward, _backward)

"""The matrix product of a layer, in the forms that XLA runs fastest on a CPU."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

from vibe_rl.nn.rows import split_rows

# Below this many multiplications, calling the matrix library costs more than the work.
_TINY = 1024
_plain = contextvars.ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_products() -> Iterator[None]:
    """Trace layers as plain products and convolutions, which other runtimes recognise."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def for_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _plain.get()


def matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight`, for [B, inputs] and [inputs, outputs]."""
    return split_rows(_any_product(split_rows(x), weight))


def _any_product(x: jax.Array, weight: jax.Array) -> jax.Array:
    if not for_cpu():
        return x @ weight
    if len(x) * weight.size <= _TINY:
        return (x[:, :, None] * weight[None]).sum(axis=1)  # Fuses with its neighbours.
    return _product(x, weight)


@jax.custom_vjp
def _product(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x @ weight


def _forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return x @ weight, (x, weight)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Only a slower library takes a transposed left side, so the narrower side is copied first."""
    x, weight = saved
    hold = jax.lax.optimization_barrier
    by_weight = hold(hold(grad.T) @ x).T if grad.shape[1] < x.shape[1] else hold(x.T) @ grad
    return grad @ weight.T, by_weight


_product.defvjp(_forward, _backward)

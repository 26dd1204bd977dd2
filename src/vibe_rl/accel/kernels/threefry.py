"""JAX's random bits from one kernel. XLA's CPU form of them is a loop of about a hundred steps."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from vibe_rl.accel.kernels import library

_wanted = contextvars.ContextVar("fused random bits", default=False)


@contextlib.contextmanager
def fused_random_bits() -> Iterator[None]:
    """For programs that this thread compiles meanwhile. Any other is compiled as JAX would.

    The bits are the same, but XLA may round the arithmetic around them differently.
    """
    token = _wanted.set(not library.obstacle() and _wrap_jaxs_rule())
    try:
        yield
    finally:
        _wanted.reset(token)


@functools.cache
def _wrap_jaxs_rule() -> bool:
    try:
        from jax._src.interpreters.mlir import _platform_specific_lowerings

        usual = _platform_specific_lowerings["cpu"][threefry2x32_p].rule
    except (ImportError, KeyError, AttributeError):  # JAX does not promise to keep this table.
        return False
    fused = mlir.lower_fun(threefry)

    def rule(*args: Any, **params: Any) -> Any:
        return (fused if _wanted.get() else usual)(*args, **params)

    mlir.register_lowering(threefry2x32_p, rule, platform="cpu")
    return True


def threefry(*words: jax.Array) -> Any:
    """Threefry-2x32 (Salmon et al. 2011) of a key's two words and a counter's, which broadcast."""
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    if not math.prod(shape):
        return [jnp.zeros(shape, jnp.uint32)] * 2
    whole = [word if word.size == 1 else jnp.broadcast_to(word, shape) for word in words]
    return library.call("threefry", [0], [jax.ShapeDtypeStruct(shape, jnp.uint32)] * 2, whole)

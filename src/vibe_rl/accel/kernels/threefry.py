"""JAX's random bits from one kernel. XLA's CPU form of them is a loop of about a hundred steps.

The bits are the same. The rule that compiles them is the whole process's, so only a process of our
own replaces it.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from vibe_rl.accel.dispatch import is_own_process
from vibe_rl.accel.kernels import library


def use_fused_random_bits() -> None:
    # A kernel cannot be split over devices, and the rule cannot be taken back.
    if is_own_process() and not library.obstacle() and jax.device_count() == 1:
        _register()


@functools.cache
def _register() -> None:
    mlir.register_lowering(threefry2x32_p, mlir.lower_fun(threefry), platform="cpu")


def threefry(*words: jax.Array) -> Any:
    """Threefry-2x32 (Salmon et al. 2011) of a key's two words and a counter's, which broadcast."""
    shape = jnp.broadcast_shapes(*(word.shape for word in words))
    if not math.prod(shape):
        return [jnp.zeros(shape, jnp.uint32)] * 2
    whole = [word if word.size == 1 else jnp.broadcast_to(word, shape) for word in words]
    return library.call("threefry", [0], [jax.ShapeDtypeStruct(shape, jnp.uint32)] * 2, whole)

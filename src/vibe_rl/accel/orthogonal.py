"""Random orthogonal matrices without LAPACK, for which JAX would import SciPy at every start."""

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_cpu

_MAX_MULTIPLICATIONS = 2**26  # Beyond this, LAPACK repays its import.


def orthogonal(key: jax.Array, shape: tuple[int, int], gain: float) -> jax.Array:
    """The matrix of `jax.nn.initializers.orthogonal(gain)`, up to rounding."""
    short, long = sorted(shape)
    if not (tuned_for_cpu() and 0 < short * short * long <= _MAX_MULTIPLICATIONS):
        return jax.nn.initializers.orthogonal(gain)(key, shape, jnp.float32)
    rows = _gram_schmidt(jax.random.normal(key, (long, short), jnp.float32).T)
    return gain * (rows if shape[0] < shape[1] else rows.T)


@jax.jit
def _gram_schmidt(vectors: jax.Array) -> jax.Array:
    def add(index: jax.Array, basis: jax.Array) -> jax.Array:
        vector = vectors[index]
        for _ in range(2):  # The second pass removes what rounding left of the first.
            vector -= (basis @ vector) @ basis
        return basis.at[index].set(vector / jnp.linalg.norm(vector))

    return jax.lax.fori_loop(0, len(vectors), add, jnp.zeros_like(vectors))

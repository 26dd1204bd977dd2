"""The heuristics that an agent has to beat. Each picks a path for the request that is waiting."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vibe_rl.env.builtin.optical.environment import Optical, OpticalState


def sp_ff(env: Optical, state: OpticalState) -> jax.Array:
    """The first path, or none."""
    return jnp.int32(0)


def ksp_ff(env: Optical, state: OpticalState) -> jax.Array:
    """The first path that has room."""
    return jnp.argmax(state.offer.fits)


def least_spectrum(env: Optical, state: OpticalState) -> jax.Array:
    """Of the paths that have room, the first with the fewest hops times slots."""
    return jnp.argmin(jnp.where(state.offer.fits, env.spectrum_used(state), 2**30))


BASELINES: dict[str, Callable[[Optical, OpticalState], jax.Array]] = {
    heuristic.__name__: heuristic for heuristic in (sp_ff, ksp_ff, least_spectrum)
}

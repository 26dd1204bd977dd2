"""The heuristics that an agent has to beat. Each picks an action for the request that waits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from vibe_rl.env.builtin.optical.environment import Optical, OpticalState


def sp_ff(env: Optical, state: OpticalState, obs: Any) -> jax.Array:
    """The first path, or none."""
    return jnp.int32(0)


def ksp_ff(env: Optical, state: OpticalState, obs: Any) -> jax.Array:
    """The first path that has room."""
    return jnp.argmax(state.offer.fits)


def least_spectrum(env: Optical, state: OpticalState, obs: Any) -> jax.Array:
    """Of the paths that have room, the first with the fewest hops times slots."""
    return jnp.argmin(jnp.where(state.offer.fits, env.spectrum_used(state), 2**30))


def ff_ksp(env: Optical, state: OpticalState, obs: Any) -> jax.Array:
    """The lowest slot on any path."""
    return jnp.argmin(jnp.where(state.offer.fits, state.offer.start, 2**30))


def scored_fit(env: Optical, state: OpticalState, obs: Any) -> jax.Array:
    """The placement with the lowest linear score. It needs an environment with a menu."""
    return jnp.argmin(jnp.where(obs["action_mask"], obs["candidates"][:, -1], jnp.inf))


BASELINES: dict[str, Callable[[Optical, OpticalState, Any], jax.Array]] = {
    heuristic.__name__: heuristic
    for heuristic in (sp_ff, ksp_ff, least_spectrum, ff_ksp, scored_fit)
}
DEFAULT_BASELINES = "sp_ff", "ksp_ff", "least_spectrum"

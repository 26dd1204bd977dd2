"""The value of each step's next observation, without a second pass over the whole rollout."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.base import merge_time
from vibe_rl.types import Transition


def next_values(
    critic: Callable[[jax.Array], jax.Array], values: jax.Array, rollout: Transition
) -> jax.Array:
    """V(next_obs) [T * N] from V(obs) [T * N]. Where a step terminated, it is arbitrary.

    Within an episode it is the following step's value. Only the truncated steps and the rollout's
    last ones need the critic, and they usually fit in a small batch.
    """
    count, num_envs = len(values), rollout.reward.shape[1]
    next_obs, room = merge_time(rollout.next_obs), num_envs + count // 16
    if jax.default_backend() != "cpu" or 2 * room > count:
        return critic(next_obs)
    needed = rollout.truncated.at[-1].set(True).ravel()

    def few() -> jax.Array:
        (rows,) = jnp.nonzero(needed, size=room, fill_value=count - 1)
        return jnp.roll(values, -num_envs).at[rows].set(critic(next_obs[rows]))

    return jax.lax.cond(needed.sum() <= room, few, lambda: critic(next_obs))

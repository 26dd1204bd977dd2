"""The value of each step's next observation, without a second pass over the whole rollout."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vibe_rl.accel.switch import tuned_for_cpu
from vibe_rl.trees import take_rows
from vibe_rl.types import PyTree


def next_values(
    critic: Callable[[PyTree], jax.Array], values: jax.Array, after: PyTree, truncated: jax.Array
) -> jax.Array:
    """`critic(after)` [T * N], given each step's own value. After a termination it is arbitrary.

    Within an episode it is the following step's value. Only the steps that are `truncated` [T, N]
    and the rollout's last ones need the critic, and they usually fit in a small batch.
    """
    count, num_envs = len(values), truncated.shape[1]
    room = num_envs + count // 16
    if not tuned_for_cpu() or 2 * room > count:
        return critic(after)
    needed = truncated.at[-1].set(True).ravel()

    def few() -> jax.Array:
        (rows,) = jnp.nonzero(needed, size=room, fill_value=count - 1)
        return jnp.roll(values, -num_envs).at[rows].set(critic(take_rows(after, rows)))

    return jax.lax.cond(needed.sum() <= room, few, lambda: critic(after))

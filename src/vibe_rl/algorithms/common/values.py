"""Acting epsilon-greedily on a network's action values [B, actions], as DQN and PQN do."""

import jax
import jax.numpy as jnp

from vibe_rl.nn.distributions import any_allowed, best, epsilon_greedy, pick
from vibe_rl.types import PolicyOutputs


def epsilon_greedy_action(
    q: jax.Array, mask: jax.Array | None, epsilon: jax.Array, noise: jax.Array | None
) -> jax.Array:
    """`noise` is two uniform numbers for each row. Without it, the action is greedy."""
    if noise is None:
        return best(q, mask)
    coin, die = noise.T
    if mask is None:
        random = jnp.minimum((die * q.shape[1]).astype(jnp.int32), q.shape[1] - 1)
    else:
        random = any_allowed(mask, die)
    return jnp.where(coin < epsilon, random, best(q, mask))


def epsilon_greedy_outputs(
    q: jax.Array, mask: jax.Array | None, epsilon: jax.Array
) -> PolicyOutputs:
    greedy = best(q, mask)
    chosen = jax.nn.one_hot(greedy, q.shape[1], dtype=bool)
    return PolicyOutputs(epsilon_greedy(chosen, mask, epsilon), pick(q, greedy), q)

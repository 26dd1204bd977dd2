"""Targets and losses on plain arrays, free of networks."""

import jax
import jax.numpy as jnp

from vibe_rl.accel.loops import running_sums
from vibe_rl.accel.quantiles import sum_over_pairs
from vibe_rl.types import Transition

__all__ = [
    "clipped_policy_loss",
    "explained_variance",
    "gae",
    "lambda_returns",
    "n_step",
    "quantile_loss",
    "standardize",
    "td_target",
    "value_loss",
]


def td_target(
    reward: jax.Array, next_value: jax.Array, terminated: jax.Array, gamma: float | jax.Array
) -> jax.Array:
    """r + gamma V(s'), where only a termination makes V(s') zero. A time limit does not."""
    return reward + gamma * jnp.where(terminated, 0.0, next_value)


def first_episode(ended: jax.Array) -> jax.Array:
    """Which of the consecutive steps [n, B] are in the same episode as the first."""
    endings = ended.astype(jnp.int32)
    return jnp.cumsum(endings, axis=0) == endings


def n_step(steps: Transition, written: jax.Array, gamma: float) -> tuple[Transition, jax.Array]:
    """Consecutive steps [n, B] as single transitions [B], with the discount of each `next_obs`.

    A sequence stops early at its episode's end, or at the last step that has been `written`.
    The observation, action and extras are those of its first step.
    """
    used = written & first_episode(steps.ended)
    discounts = gamma ** jnp.arange(len(used), dtype=jnp.float32)[:, None]
    count = used.sum(axis=0)
    last = jax.tree.map(lambda x: x[count - 1, jnp.arange(len(count))], steps)
    reward = jnp.where(used, discounts * steps.reward, 0.0).sum(axis=0)
    first = jax.tree.map(lambda x: x[0], steps)
    merged = last._replace(obs=first.obs, action=first.action, reward=reward, extras=first.extras)
    return merged, gamma ** count.astype(jnp.float32)


def gae(errors: jax.Array, ended: jax.Array, decay: float) -> jax.Array:
    """Advantages [T, N] from one-step errors: A[t] = error[t] + decay A[t+1] within an episode.

    `decay` is gamma times lambda (Schulman et al. 2016). Both kinds of ending stop the sum.
    """
    return running_sums(errors, jnp.where(ended, 0.0, decay), reverse=True)


def lambda_returns(
    rollout: Transition, next_value: jax.Array, gamma: float, lam: float
) -> jax.Array:
    """G[t] = r + gamma ((1 - lambda) V(s') + lambda G[t+1]) for [T, N] (Peng and Williams 1996).

    At an episode's end and at the rollout's, G[t] is the one-step target.
    """
    follows = jnp.where(rollout.ended.at[-1].set(True), 0.0, lam)
    own = td_target(rollout.reward, (1.0 - follows) * next_value, rollout.terminated, gamma)
    return running_sums(own, gamma * follows, reverse=True)


def standardize(advantage: jax.Array, ddof: int = 0) -> jax.Array:
    """Advantages with mean 0 and deviation 1, for NumPy's `ddof`. A single one stays as it is."""
    if len(advantage) == 1:
        return advantage
    return (advantage - advantage.mean()) / (advantage.std(ddof=ddof) + 1e-8)


def clipped_policy_loss(ratio: jax.Array, advantage: jax.Array, clip: jax.Array) -> jax.Array:
    """-min(ratio A, clip(ratio, 1 - e, 1 + e) A) for each sample (Schulman et al. 2017)."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1.0 - clip, 1.0 + clip) * advantage)


def value_loss(
    value: jax.Array,
    old_value: jax.Array,
    target: jax.Array,
    clip: float | None,
    larger: bool = True,
) -> jax.Array:
    """Half the squared error. With `clip`, moving further from `old_value` gains nothing.

    With `larger`, a value that has moved away from its target keeps its whole error. Without, the
    error is that of the clipped value alone.
    """
    error = (value - target) ** 2
    if clip is not None:
        held = old_value + jnp.clip(value - old_value, -clip, clip)
        error = jnp.maximum(error, (held - target) ** 2) if larger else (held - target) ** 2
    return 0.5 * error


def explained_variance(value: jax.Array, target: jax.Array) -> jax.Array:
    """1 - var(target - value) / var(target), or 0 where the targets hardly vary."""
    spread = target.var()
    return jnp.where(spread > 1e-12, 1.0 - (target - value).var() / spread, 0.0)


def quantile_loss(quantiles: jax.Array, targets: jax.Array, delta: float | None) -> jax.Array:
    """The quantile Huber loss [B] of estimates [B, Q] against samples [B, K] (Dabney et al. 2018).

    With u = target - estimate and tau = (i + 1/2) / Q, it sums over the estimates the mean of
    |tau - [u < 0]| huber(u) / delta. Without `delta`, |u| takes the place of huber(u) / delta.
    """
    count = quantiles.shape[1]
    levels = (jnp.arange(count, dtype=jnp.float32) + 0.5) / count
    return sum_over_pairs(_pinball, quantiles, targets, levels, delta) / targets.shape[1]


def _pinball(errors: jax.Array, levels: jax.Array, delta: float | None) -> jax.Array:
    size = jnp.abs(errors)
    if delta is not None:
        size = jnp.where(size < delta, size * size * (0.5 / delta), size - 0.5 * delta)
    return jnp.where(errors < 0, 1.0 - levels, levels) * size

"""Running statistics for observations and rewards."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from vibe_rl.accel.loops import episode_sums

CLIP = 10.0
EPSILON = 1e-8


class RunningMoments(NamedTuple):
    """The mean and variance of every sample so far."""

    mean: jax.Array
    var: jax.Array
    samples: jax.Array

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(zeros, zeros + 1.0, jnp.zeros((), jnp.float32))

    def update(self, batch: jax.Array) -> "RunningMoments":
        """Merge in a batch [B, ...] by the pairwise rule of Chan, Golub and LeVeque (1979)."""
        samples = self.samples + batch.shape[0]
        share = batch.shape[0] / samples
        shift = batch.mean(axis=0) - self.mean
        var = self.var + share * (batch.var(axis=0) - self.var) + share * (1.0 - share) * shift**2
        return RunningMoments(self.mean + share * shift, var, samples)

    @property
    def scale(self) -> jax.Array:
        return jax.lax.rsqrt(self.var + EPSILON)

    def normalize(self, batch: jax.Array, clip: float = CLIP, eps: float = EPSILON) -> jax.Array:
        scale = jax.lax.rsqrt(self.var + eps)
        return jnp.clip((batch - self.mean[None]) * scale[None], -clip, clip)


class RewardScaler(NamedTuple):
    """Divides rewards by the standard deviation of the discounted return (Engstrom et al. 2020)."""

    returns: jax.Array  # [N], the discounted return so far of each unfinished episode.
    moments: RunningMoments

    @classmethod
    def create(cls, num_envs: int) -> Self:
        return cls(jnp.zeros(num_envs, jnp.float32), RunningMoments.create(()))

    def update(self, rewards: jax.Array, ended: jax.Array, gamma: float) -> "RewardScaler":
        """Take in a rollout's rewards [T, N]."""
        history, returns = episode_sums(rewards, ended, self.returns, gamma)
        return RewardScaler(returns, self.moments.update(history.ravel()))

    def scale(self, rewards: jax.Array, clip: float = CLIP, eps: float = EPSILON) -> jax.Array:
        return jnp.clip(rewards * jax.lax.rsqrt(self.moments.var + eps), -clip, clip)

"""Action distributions over a batch: parameters are [B, A] and densities are [B]."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[b, index[b]]`. A one-hot sum fuses, where a gather's gradient is a slow scatter."""
    chosen = index[:, None] == jnp.arange(values.shape[1])[None]
    return jnp.where(chosen, values, 0.0).sum(axis=1)


class Categorical(NamedTuple):
    logits: jax.Array

    def sample(self, gumbel: jax.Array) -> jax.Array:
        return jnp.argmax(self.logits + gumbel, axis=1).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, axis=1).astype(jnp.int32)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return pick(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(axis=1)


class Gaussian(NamedTuple):
    """A normal distribution with a diagonal covariance."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, normal: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * normal

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * noise**2 - self.log_std - _HALF_LOG_TWO_PI).sum(axis=1)

    def entropy(self) -> jax.Array:
        return (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum(axis=1)


def squash(gaussian: Gaussian, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The action tanh(mean + std * noise), and its log-density.

    The change of variables subtracts log(1 - tanh(u)²) (Haarnoja et al. 2018, appendix C), written
    as 2 (log 2 - u - softplus(-2u)) so that it stays finite where tanh saturates.
    """
    u = gaussian.sample(noise)
    log_density = -0.5 * noise**2 - gaussian.log_std - _HALF_LOG_TWO_PI
    log_slope = 2.0 * (math.log(2.0) - u - jax.nn.softplus(-2.0 * u))
    return jnp.tanh(u), (log_density - log_slope).sum(axis=1)

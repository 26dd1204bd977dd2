"""Action distributions over a batch: parameters are [B, A] and densities are [B]."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Its probability is exactly 0, as that of -inf is, but times 0 it is not NaN.
FORBIDDEN = -1e30


def masked(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Logits or action values, with the forbidden ones below all others."""
    return values if mask is None else jnp.where(mask, values, FORBIDDEN)


def best(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    """The allowed action with the highest value. The first wins a tie."""
    values = values if mask is None else jnp.where(mask, values, -jnp.inf)
    return jnp.argmax(values, axis=1).astype(jnp.int32)


def any_allowed(mask: jax.Array, uniform: jax.Array) -> jax.Array:
    """One of each row's allowed actions, all equally likely, from numbers [B] in [0, 1)."""
    ranks = jnp.cumsum(mask, axis=1, dtype=jnp.int32)
    chosen = jnp.minimum((uniform * ranks[:, -1]).astype(jnp.int32), ranks[:, -1] - 1)
    return (ranks <= chosen[:, None]).sum(axis=1, dtype=jnp.int32)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[b, index[b]]`. A one-hot sum fuses, where a gather's gradient is a slow scatter."""
    chosen = index[:, None] == jnp.arange(values.shape[1])[None]
    return jnp.where(jnp.expand_dims(chosen, range(2, values.ndim)), values, 0.0).sum(axis=1)


class Categorical(NamedTuple):
    """A choice among A options, from logits [B, A]."""

    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.gumbel(key, self.logits.shape))

    def from_noise(self, gumbel: jax.Array) -> jax.Array:
        """The sample that standard Gumbel noise [B, A] gives."""
        return jnp.argmax(self.logits + gumbel, axis=1).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, axis=1).astype(jnp.int32)

    def probabilities(self) -> jax.Array:
        return jax.nn.softmax(self.logits)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return pick(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(axis=1)


def epsilon_greedy(greedy: jax.Array, mask: jax.Array | None, epsilon: jax.Array) -> Categorical:
    """One of the actions flagged `greedy` [B, A] or, with chance `epsilon`, any allowed one."""

    def even(flags: jax.Array) -> jax.Array:
        shares = flags.astype(jnp.float32)
        return shares / shares.sum(axis=1, keepdims=True)

    allowed = jnp.ones_like(greedy) if mask is None else mask
    chances = (1.0 - epsilon) * even(greedy) + epsilon * even(allowed)
    return Categorical(masked(jnp.log(jnp.where(chances > 0, chances, 1.0)), chances > 0))


class MultiCategorical(NamedTuple):
    """Independent choices. The logits hold each one's `counts` options in turn."""

    logits: jax.Array
    counts: tuple[int, ...]

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.gumbel(key, self.logits.shape))

    def from_noise(self, gumbel: jax.Array) -> jax.Array:
        return self._replace(logits=self.logits + gumbel).mode()

    def mode(self) -> jax.Array:
        return self._rows().mode().reshape(-1, len(self.counts))

    def probabilities(self) -> jax.Array:
        """Laid out as the logits are, so each choice's options sum to 1."""
        real = np.arange(max(self.counts))[None] < np.array(self.counts)[:, None]
        return self._rows().probabilities().reshape(len(self.logits), -1)[:, np.flatnonzero(real)]

    def log_prob(self, action: jax.Array) -> jax.Array:
        return self._rows().log_prob(action.ravel()).reshape(action.shape).sum(axis=1)

    def entropy(self) -> jax.Array:
        return self._rows().entropy().reshape(-1, len(self.counts)).sum(axis=1)

    def _rows(self) -> Categorical:
        """One row for each choice of each sample, padded with forbidden options."""
        counts, logits = np.array(self.counts), self.logits
        if counts.min() < counts.max():
            options = np.arange(counts.max())[None]
            real = options < counts[:, None]
            columns = np.where(real, (counts.cumsum() - counts)[:, None] + options, 0)
            logits = jnp.where(real[None], logits[:, columns], FORBIDDEN)
        return Categorical(logits.reshape(-1, counts.max()))


class Gaussian(NamedTuple):
    """A normal distribution with a diagonal covariance."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.normal(key, self.mean.shape))

    def from_noise(self, normal: jax.Array) -> jax.Array:
        """The sample that standard normal noise [B, A] gives."""
        return self.mean + jnp.exp(self.log_std) * normal

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * noise**2 - self.log_std - _HALF_LOG_TWO_PI).sum(axis=1)

    def entropy(self) -> jax.Array:
        return (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum(axis=1)


class SquashedGaussian(NamedTuple):
    """tanh(u) for a normal u, so that every entry is within (-1, 1)."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.from_noise(jax.random.normal(key, self.mean.shape))

    def from_noise(self, normal: jax.Array) -> jax.Array:
        """The sample that standard normal noise [B, A] gives."""
        return self.with_log_prob(normal)[0]

    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """An action on a bound, to which float32 rounds tanh, counts as just inside it."""
        u = jnp.arctanh(jnp.clip(action, -1.0 + 1e-6, 1.0 - 1e-6))
        return self.with_log_prob((u - self.mean) * jnp.exp(-self.log_std))[1]

    def with_log_prob(self, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action that standard normal noise gives, and its log-density. Both have gradients.

        The change of variables subtracts log(1 - tanh(u)²) (Haarnoja et al. 2018, appendix C),
        written as 2 (log 2 - u - softplus(-2u)) so that it stays finite where tanh saturates.
        """
        u = Gaussian(*self).from_noise(normal)
        log_density = -0.5 * normal**2 - self.log_std - _HALF_LOG_TWO_PI
        log_slope = 2.0 * (math.log(2.0) - u - jax.nn.softplus(-2.0 * u))
        return jnp.tanh(u), (log_density - log_slope).sum(axis=1)


class Hybrid(NamedTuple):
    """Choices beside amounts, all independent. An action [B, K + D] has the K indices first."""

    choices: MultiCategorical
    amounts: Gaussian

    def sample(self, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key)
        return self._joined(self.choices.sample(keys[0]), self.amounts.sample(keys[1]))

    def from_noise(self, noise: jax.Array) -> jax.Array:
        """The sample from Gumbel noise for each logit, and then normal noise for each amount."""
        options = self.choices.logits.shape[1]
        gumbel, normal = noise[:, :options], noise[:, options:]
        return self._joined(self.choices.from_noise(gumbel), self.amounts.from_noise(normal))

    def mode(self) -> jax.Array:
        return self._joined(self.choices.mode(), self.amounts.mode())

    def probabilities(self) -> jax.Array:
        """Those of the choices."""
        return self.choices.probabilities()

    def log_prob(self, action: jax.Array) -> jax.Array:
        count = len(self.choices.counts)
        chosen = self.choices.log_prob(action[:, :count].astype(jnp.int32))
        return chosen + self.amounts.log_prob(action[:, count:])

    def entropy(self) -> jax.Array:
        return self.choices.entropy() + self.amounts.entropy()

    def _joined(self, indices: jax.Array, amounts: jax.Array) -> jax.Array:
        return jnp.concatenate([indices.astype(amounts.dtype), amounts], axis=1)


Distribution = Categorical | MultiCategorical | Gaussian | Hybrid

"""Generalised state-dependent exploration, or gSDE (Raffin et al. 2021).

The noise of an action is a random linear function of the actor's last hidden layer. One function
is kept for many steps, so the agent explores smoothly, and far.
"""

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.errors import UsageError
from vibe_rl.nn.layers import Sequential
from vibe_rl.nn.mlp import MLP
from vibe_rl.types import PyTree

_LEAST_VARIANCE = 1e-6


class StateDependentActor(eqx.Module):
    """Maps [B, inputs] to [B, 2 A]: the means, then the log deviations that the noise has there."""

    trunk: PyTree
    head: MLP
    log_std: jax.Array
    """Of each entry [features, A] of the noise's matrix."""
    learns_features: bool = eqx.field(static=True)
    """Whether the deviation's gradient reaches the trunk."""
    limit: float | None = eqx.field(static=True)
    """The largest size of a mean."""
    expln: bool = eqx.field(static=True, default=False)
    """Whether a deviation above 1 grows only as a logarithm (Rückstieß et al. 2008)."""

    @property
    def std(self) -> jax.Array:
        if not self.expln:
            return jnp.exp(self.log_std)
        slow = 1.0 + jnp.log1p(jnp.maximum(self.log_std, 0.0))
        return jnp.where(self.log_std > 0, slow, jnp.exp(jnp.minimum(self.log_std, 0.0)))

    def __call__(self, x: jax.Array) -> jax.Array:
        features, mean = self._features_and_mean(x)
        features = features if self.learns_features else jax.lax.stop_gradient(features)
        squares = jnp.square(self.std) if self.expln else jnp.exp(2.0 * self.log_std)
        variance = jnp.square(features) @ squares
        return jnp.concatenate([mean, 0.5 * jnp.log(variance + _LEAST_VARIANCE)], axis=1)

    def from_noise(self, x: jax.Array, normal: jax.Array) -> jax.Array:
        """The sample [B, A] that standard normal matrices [B, features, A] give."""
        features, mean = self._features_and_mean(x)
        return mean + (features[:, :, None] * (self.std[None] * normal)).sum(axis=1)

    def _features_and_mean(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = self.trunk(x)
        mean = self.head(features)
        return features, mean if self.limit is None else jnp.clip(mean, -self.limit, self.limit)


def state_dependent(
    means: PyTree,
    features: int,
    log_std_init: float,
    *,
    learns_features: bool,
    limit: float | None = None,
    expln: bool = False,
) -> StateDependentActor:
    """An actor from a network of `means`, whose last layer reads that many `features`."""
    *front, mlp = means.layers if type(means) is Sequential else (means,)
    if type(mlp) is not MLP or len(mlp.layers[-1].weight) != features:
        raise UsageError(
            "algo.use_sde needs the actor to be an nn.MLP whose last hidden layer is as wide as "
            f"the last of algo.hidden_sizes, which is {features}."
        )
    trunk: PyTree = MLP(mlp.layers[:-1], mlp.activation, activate_output=True)
    trunk = Sequential(*front, trunk) if front else trunk
    head = MLP(mlp.layers[-1:], mlp.activation, mlp.activate_output)
    log_std = jnp.full(head.layers[0].weight.shape, log_std_init, jnp.float32)
    return StateDependentActor(trunk, head, log_std, learns_features, limit, expln)


def held_noise(
    key: jax.Array, shape: tuple[int, ...], matrix: tuple[int, int], hold: int | None
) -> jax.Array:
    """Matrices for actions [N] or [T, N]. Each serves for `hold` steps, or for all T."""
    if len(shape) == 1:
        return jax.random.normal(key, (*shape, *matrix), jnp.float32)
    steps, hold = shape[0], min(hold or shape[0], shape[0])
    drawn = jax.random.normal(key, (-(-steps // hold), *shape[1:], *matrix), jnp.float32)
    return jnp.repeat(drawn, hold, axis=0)[:steps]

"""Layer norm and batch renormalisation, and the networks that PQN and CrossQ build from them."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.nn.layers import Sequential
from vibe_rl.nn.mlp import ACTIVATIONS, MLP, Activation, Dense, uniform_mlp
from vibe_rl.nn.training_mode import Buffer, Setting, training_key
from vibe_rl.types import PyTree

_MAX_RATIO, _MAX_SHIFT = 3.0, 5.0  # The paper's r_max and d_max.


class LayerNorm(eqx.Module):
    """Standardises each row [B, features] by its own mean and variance (Ba et al. 2016)."""

    scale: jax.Array
    bias: jax.Array
    eps: float = eqx.field(static=True)

    def __init__(self, features: int, *, eps: float = 1e-6) -> None:
        self.scale, self.bias, self.eps = jnp.ones(features), jnp.zeros(features), eps

    def __call__(self, x: jax.Array) -> jax.Array:
        centred = x - x.mean(axis=1, keepdims=True)
        variance = jnp.square(centred).mean(axis=1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + self.eps) * self.scale[None] + self.bias[None]


class BatchRenorm(eqx.Module):
    """Batch norm of [B, features] whose output in training matches the running averages' own.

    After `warmup` gradient steps as plain batch norm, it corrects each batch's statistics towards
    the running ones, by factors that take no gradient (Ioffe 2017).
    """

    scale: jax.Array
    bias: jax.Array
    mean: Buffer
    var: Buffer
    steps: Buffer
    momentum: Setting
    warmup: Setting
    eps: float = eqx.field(static=True)

    def __init__(
        self, features: int, *, momentum: float = 0.99, warmup: int = 100_000, eps: float = 1e-3
    ) -> None:
        self.scale, self.var = jnp.ones(features), Buffer(jnp.ones(features))
        self.bias, self.mean = jnp.zeros(features), Buffer(jnp.zeros(features))
        self.momentum = Setting(jnp.asarray(momentum, jnp.float32))
        self.steps, self.warmup = Buffer(jnp.float32(0)), Setting(jnp.float32(warmup))
        self.eps = eps

    def __call__(self, x: jax.Array) -> jax.Array:
        mean, gain = self.mean.value, jax.lax.rsqrt(self.var.value + self.eps)
        bias = self.bias
        if training_key(self) is not None:
            own_mean, own_var = x.mean(axis=0), x.var(axis=0)
            own_gain, warm = (
                jax.lax.rsqrt(own_var + self.eps),
                self.steps.value >= self.warmup.value,
            )
            ratio = jnp.where(warm, jnp.clip(gain / own_gain, 1 / _MAX_RATIO, _MAX_RATIO), 1.0)
            shift = jnp.where(
                warm, jnp.clip((own_mean - mean) * gain, -_MAX_SHIFT, _MAX_SHIFT), 0.0
            )
            ratio, shift = jax.lax.stop_gradient((ratio, shift))
            mean, gain, bias = own_mean, own_gain * ratio, bias + self.scale * shift
            for buffer, new in ((self.mean, own_mean), (self.var, own_var)):
                buffer.write(new + self.momentum.value * (buffer.value - new))
            self.steps.write(self.steps.value + 1.0)
        return (x - mean[None]) * (self.scale * gain)[None] + bias[None]


def layer_norm_mlp(sizes: Sequence[int], activation: Activation, *, key: jax.Array) -> Sequential:
    """`uniform_mlp` with a `LayerNorm` before each activation."""
    *hidden, last = uniform_mlp(sizes, activation, key=key).layers
    layers: list[PyTree] = []
    for dense in hidden:  # As an MLP of one layer, each is a fused kernel.
        layers += [MLP((dense,), activation), LayerNorm(dense.bias.size), ACTIVATIONS[activation]]
    return Sequential(*layers, MLP((last,), activation))


def batch_renorm_mlp(
    sizes: Sequence[int], activation: Activation, momentum: float, warmup: int, *, key: jax.Array
) -> Sequential:
    """`uniform_mlp` with a `BatchRenorm` in front of each layer."""
    found = uniform_mlp(sizes, activation, key=key).layers
    layers: list[PyTree] = []
    for dense in found:
        norm = BatchRenorm(len(dense.weight), momentum=momentum, warmup=warmup)
        layers += [norm, MLP((dense,), activation, activate_output=dense is not found[-1])]
    return Sequential(*layers)


def without_renorm(network: PyTree) -> PyTree:
    """What `batch_renorm_mlp` built, as one `MLP` that acts alike. Any other network as it is."""
    parts = network.layers if type(network) is Sequential else ()
    norms, mlps = parts[::2], parts[1::2]
    kinds = [type(part) for part in parts]
    if not parts or kinds != [BatchRenorm, MLP] * len(norms):
        return network
    forms = [(len(x.layers), x.activation, x.activate_output) for x in mlps]
    if forms != [(1, mlps[0].activation, x is not mlps[-1]) for x in mlps]:
        return network
    layers = []
    for norm, (dense,) in zip(norms, (mlp.layers for mlp in mlps), strict=True):
        gain = norm.scale * (norm.var.value + norm.eps) ** -0.5
        shift = norm.bias - norm.mean.value * gain
        bias = dense.bias + (shift[:, None] * dense.weight).sum(axis=0)
        layers.append(Dense(gain[:, None] * dense.weight, bias))
    return MLP(tuple(layers), mlps[0].activation)

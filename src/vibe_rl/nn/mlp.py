"""A multilayer perceptron whose only leaves are arrays."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.kernels.mlp import fusable, fused_mlp
from vibe_rl.accel.matmul import matmul
from vibe_rl.accel.tanh import tanh

Activation = Literal["tanh", "relu", "silu", "elu", "leaky_relu", "gelu"]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "elu": jax.nn.elu,
    "leaky_relu": jax.nn.leaky_relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
}
# Their classes in torch.nn, whose defaults they have.
TORCH_ACTIVATIONS = {"tanh": "Tanh", "relu": "ReLU", "silu": "SiLU"}
TORCH_ACTIVATIONS |= {"elu": "ELU", "leaky_relu": "LeakyReLU", "gelu": "GELU"}


class Dense(eqx.Module):
    """`x @ weight + bias`, for a batch [B, inputs]."""

    weight: jax.Array  # [inputs, outputs]
    bias: jax.Array  # [outputs]

    def __call__(self, x: jax.Array) -> jax.Array:
        return matmul(x, self.weight) + self.bias[None]


class MLP(eqx.Module):
    """Maps a batch [B, inputs] to [B, outputs]."""

    layers: tuple[Dense, ...]
    activation: Activation = eqx.field(static=True)
    activate_output: bool = eqx.field(static=True, default=False)

    def __call__(self, x: jax.Array) -> jax.Array:
        if fusable(x, parameters := dense_parameters(self), self.activation):
            return fused_mlp(x, parameters, self.activation, self.activate_output)
        for number, layer in enumerate(self.layers, start=1):
            x = layer(x)
            if number < len(self.layers) or self.activate_output:
                x = ACTIVATIONS[self.activation](x)
        return x


def dense_parameters(mlp: MLP) -> list[jax.Array]:
    """Each layer's weight and bias in turn, or none if some layer is not a plain `Dense`."""
    if any(type(layer) is not Dense for layer in mlp.layers):
        return []
    return [part for layer in mlp.layers for part in (layer.weight, layer.bias)]


def orthogonal_mlp(
    sizes: Sequence[int], activation: Activation, *, output_gain: float | None, key: jax.Array
) -> MLP:
    """Orthogonal weights and zero biases. With no `output_gain`, every layer is a hidden one."""
    layers = []
    for index, shape in enumerate(itertools.pairwise(sizes)):
        gain = output_gain if output_gain and index == len(sizes) - 2 else math.sqrt(2)
        initialise = jax.nn.initializers.orthogonal(gain)
        weight = initialise(jax.random.fold_in(key, index), shape, jnp.float32)
        layers.append(Dense(weight, jnp.zeros(shape[1], jnp.float32)))
    return MLP(tuple(layers), activation, activate_output=output_gain is None)


def uniform_mlp(sizes: Sequence[int], activation: Activation, *, key: jax.Array) -> MLP:
    """Weights and biases drawn uniformly within ±1/√inputs."""
    shapes = enumerate(itertools.pairwise(sizes))
    layers = (uniform_dense(*shape, key=jax.random.fold_in(key, index)) for index, shape in shapes)
    return MLP(tuple(layers), activation)


def uniform_dense(inputs: int, outputs: int, *, key: jax.Array, limit: float = 0.0) -> Dense:
    """Within ±`limit`, or else ±1/√inputs, which is PyTorch's default."""
    limit = limit or inputs**-0.5
    values = jax.random.uniform(key, (inputs + 1, outputs), jnp.float32, -limit, limit)
    return Dense(values[:-1], values[-1])

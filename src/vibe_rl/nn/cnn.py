"""A convolutional network for images of any size."""

import dataclasses
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.conv import conv2d
from vibe_rl.accel.kernels.mlp import fused_conv
from vibe_rl.nn.mlp import MLP, Dense, orthogonal_mlp, uniform_dense
from vibe_rl.types import PyTree

# (Kernel, stride) of the first layers for sides from `_LARGE` up, after Mnih et al. 2015.
_LARGE_LAYERS = ((8, 4), (4, 2))
_LARGE = 36


class Conv(eqx.Module):
    weight: jax.Array  # [kernel, kernel, inputs, outputs]; the stride divides the kernel.
    bias: jax.Array
    stride: int = eqx.field(static=True)
    pads: bool = eqx.field(static=True, default=True)

    def __call__(self, x: jax.Array, *, relu: bool = False) -> jax.Array:
        if self.pads:  # Zeros fill the last stride, so that no row or column goes unseen.
            x = jnp.pad(x, [(0, 0), *((0, -side % self.stride) for side in x.shape[1:3]), (0, 0)])
        height, width = (side - side % self.stride for side in x.shape[1:3])
        x = x[:, :height, :width]
        if (y := fused_conv(x, self.weight, self.bias, self.stride, relu)) is not None:
            return y
        y = conv2d(x, self.weight, self.stride) + self.bias[None, None, None]
        return jax.nn.relu(y) if relu else y


class CNN(eqx.Module):
    """Maps images [B, H, W, C] to [B, features]."""

    convs: tuple[Conv, ...]
    dense: MLP

    def __call__(self, x: jax.Array) -> jax.Array:
        for conv in self.convs:
            x = conv(x, relu=True) if type(conv) is Conv else jax.nn.relu(conv(x))
        return self.dense(x.reshape(len(x), -1))


def make_cnn(
    shape: Sequence[int],
    channels: Sequence[int],
    features: int,
    *,
    key: jax.Array,
    nature: bool = False,
) -> CNN:
    """For images [H, W, C]. Kernels shrink to fit, and strides bring small images to about 8x8.

    With `nature`, an image that is large enough gets exactly the layers of Mnih et al. 2015.
    """
    *sides, depth = shape
    large, convs = min(sides) >= _LARGE, []
    nature &= large
    for index, outputs in enumerate(channels):
        if large and index < len(_LARGE_LAYERS):
            kernel, stride = _LARGE_LAYERS[index]
        else:
            kernel, stride = (4, 2) if min(sides) >= 16 and not nature else (min(3, *sides), 1)
        # He's scale. An orthogonal matrix would add a factorisation to the compile time.
        draw = jax.nn.initializers.he_normal()
        weight = draw(jax.random.fold_in(key, index + 1), (kernel, kernel, depth, outputs))
        bias, padding = jnp.zeros(outputs, jnp.float32), 0 if nature else stride - 1
        convs.append(Conv(weight.astype(jnp.float32), bias, stride, pads=not nature))
        sides, depth = [(side + padding - kernel) // stride + 1 for side in sides], outputs
    sizes = [sides[0] * sides[1] * depth, features]
    dense = orthogonal_mlp(sizes, "relu", output_gain=None, key=jax.random.fold_in(key, 0))
    return CNN(tuple(convs), dense)


def redrawn_uniformly(network: PyTree, key: jax.Array) -> PyTree:
    """With each layer's weights and biases within ±1/√inputs, which is PyTorch's default."""

    def redrawn(layer: PyTree, key: jax.Array) -> PyTree:
        if not isinstance(layer, Conv | Dense):
            return layer
        new = uniform_dense(math.prod(layer.weight.shape[:-1]), len(layer.bias), key=key)
        weight = new.weight.reshape(layer.weight.shape)
        return dataclasses.replace(layer, weight=weight, bias=new.bias)

    layers, tree = jax.tree.flatten(network, is_leaf=lambda x: isinstance(x, Conv | Dense))
    return jax.tree.unflatten(tree, map(redrawn, layers, jax.random.split(key, len(layers))))

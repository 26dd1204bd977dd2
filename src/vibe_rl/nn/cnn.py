"""A convolutional network for images of any size."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.matmul import for_cpu, matmul
from vibe_rl.nn.mlp import MLP, orthogonal_mlp

# (Kernel, stride) of the first layers for sides from `_LARGE` up, after Mnih et al. 2015.
_LARGE_LAYERS = ((8, 4), (4, 2))
_LARGE = 36


class Conv(eqx.Module):
    weight: jax.Array  # [kernel, kernel, inputs, outputs]; the stride divides the kernel.
    bias: jax.Array
    stride: int = eqx.field(static=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        # Zeros fill the last stride, so that no row or column goes unseen.
        x = jnp.pad(x, [(0, 0), *((0, -side % self.stride) for side in x.shape[1:3]), (0, 0)])
        convolve = by_patches if for_cpu() else native
        return convolve(x, self.weight, self.stride) + self.bias[None, None, None]


def native(x: jax.Array, weight: jax.Array, stride: int) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, weight, (stride, stride), "VALID", dimension_numbers=layout
    )


def by_patches(x: jax.Array, weight: jax.Array, stride: int) -> jax.Array:
    """The convolution as one matrix product. On a CPU, XLA's own trains over ten times slower."""

    def tiles(grid: jax.Array) -> jax.Array:
        """[B, H, W, C] with each square of one stride folded into the channels."""
        count, height, width = grid.shape[0], grid.shape[1] // stride, grid.shape[2] // stride
        grid = grid.reshape(count, height, stride, width, stride, -1).swapaxes(2, 3)
        return grid.reshape(count, height, width, -1)

    x, span = tiles(x), len(weight) // stride
    height, width = x.shape[1] - span + 1, x.shape[2] - span + 1
    shifted = [x[:, i : i + height, j : j + width] for i in range(span) for j in range(span)]
    patches = jnp.concatenate(shifted, axis=3).reshape(len(x) * height * width, -1)
    matrix = tiles(weight[None]).reshape(-1, weight.shape[3])
    return matmul(patches, matrix).reshape(len(x), height, width, -1)


class CNN(eqx.Module):
    """Maps images [B, H, W, C] to [B, features]."""

    convs: tuple[Conv, ...]
    dense: MLP

    def __call__(self, x: jax.Array) -> jax.Array:
        for conv in self.convs:
            x = jax.nn.relu(conv(x))
        return self.dense(x.reshape(len(x), -1))


def new_cnn(shape: Sequence[int], channels: Sequence[int], features: int, *, key: jax.Array) -> CNN:
    """For images [H, W, C]. Kernels shrink to fit, and strides bring small images to about 8x8."""
    *sides, depth = shape
    large, convs = min(sides) >= _LARGE, []
    for index, outputs in enumerate(channels):
        if large and index < len(_LARGE_LAYERS):
            kernel, stride = _LARGE_LAYERS[index]
        else:
            kernel, stride = (4, 2) if min(sides) >= 16 else (min(3, *sides), 1)
        # He's scale. An orthogonal matrix would add a factorisation to the compile time.
        draw = jax.nn.initializers.he_normal()
        weight = draw(jax.random.fold_in(key, index + 1), (kernel, kernel, depth, outputs))
        convs.append(Conv(weight.astype(jnp.float32), jnp.zeros(outputs, jnp.float32), stride))
        sides, depth = [-(-(side - kernel) // stride) + 1 for side in sides], outputs
    sizes = [sides[0] * sides[1] * depth, features]
    dense = orthogonal_mlp(sizes, "relu", output_gain=None, key=jax.random.fold_in(key, 0))
    return CNN(tuple(convs), dense)

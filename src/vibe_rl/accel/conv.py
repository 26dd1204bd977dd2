"""A convolution, in the form that XLA runs fastest on each kind of device."""

import jax
import jax.numpy as jnp

from vibe_rl.accel.matmul import matmul
from vibe_rl.accel.switch import tuned_for_cpu


def conv2d(x: jax.Array, weight: jax.Array, stride: int) -> jax.Array:
    """Images [B, H, W, C] under kernels [K, K, C, outputs], with no padding."""
    return (by_patches if tuned_for_cpu() else native)(x, weight, stride)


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

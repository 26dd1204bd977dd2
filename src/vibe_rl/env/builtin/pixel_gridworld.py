"""GridWorld, seen as an image."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from vibe_rl.env.builtin.gridworld import GridWorld, GridWorldParams
from vibe_rl.options import option

_CELL = 8
# The two colours share no channel.
_AGENT = np.array([[[255, 0, 255]]], np.uint8)
_GOAL = np.array([0, 255, 0], np.uint8)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PixelGridWorldParams(GridWorldParams):
    """`size` is at most 32, where each image in a rollout or replay already takes 192 KiB."""

    size: int = option(5, at_least=2, at_most=32, static=True)


@dataclasses.dataclass(frozen=True)
class PixelGridWorld(GridWorld):
    """Observes a uint8 image with 8 pixels a cell: a magenta agent and a green goal, on black."""

    def default_params(self) -> PixelGridWorldParams:
        return PixelGridWorldParams()

    def observation_space(self, params: GridWorldParams) -> spaces.Box:
        side = params.size * _CELL
        return spaces.Box(0, 255, (side, side, 3), np.uint8)

    def _observe(self, cell: jax.Array, params: GridWorldParams) -> jax.Array:
        side = params.size * _CELL
        background = np.zeros((side, side, 3), np.uint8)
        background[-_CELL:, -_CELL:] = _GOAL
        cell_of_pixel = np.arange(side, dtype=np.int32) // _CELL
        rows, columns = cell[0] == cell_of_pixel, cell[1] == cell_of_pixel
        return jnp.where(rows[:, None, None] & columns[None, :, None], _AGENT, background)

"""Walk across an empty square grid, from the top left corner to the bottom right."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.state import State
from vibe_rl.options import option

_MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]], np.int32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GridWorldParams:
    """The step that reaches the goal gives `goal_reward` in place of `step_reward`."""

    size: int = option(5, at_least=2)
    step_reward: float = option(-0.01)
    goal_reward: float = option(1.0)
    max_steps: int = option(100, at_least=1)


@dataclasses.dataclass(frozen=True)
class GridWorld:
    """Observes `[row, column] / (size - 1)`. Actions 0 to 3 go up, right, down and left.

    A move into a wall stays in place. With the default params the best return is 0.93.
    """

    render_fps = 4

    def default_params(self) -> GridWorldParams:
        return GridWorldParams()

    def observation_space(self, params: GridWorldParams) -> spaces.Box:
        return spaces.Box(0.0, 1.0, (2,))

    def action_space(self, params: GridWorldParams) -> spaces.Discrete:
        return spaces.Discrete(4)

    def reset(self, key: jax.Array, params: GridWorldParams) -> tuple[jax.Array, State]:
        cell = jnp.zeros(2, jnp.int32)
        return self._observe(cell, params), State.start(cell)

    def step(
        self, key: jax.Array, state: State, action: ArrayLike, params: GridWorldParams
    ) -> Step:
        last = params.size - 1
        cell = jnp.clip(state.vector + jnp.asarray(_MOVES)[action], 0, last)
        state = state.advance(cell)
        obs = self._observe(cell, params)
        terminated = jnp.all(cell == last)
        reward = jnp.where(terminated, params.goal_reward, params.step_reward).astype(jnp.float32)
        return obs, state, reward, terminated, state.time >= params.max_steps, {}

    def render(self, state: State, params: GridWorldParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_gridworld

        row, column = np.asarray(state.vector).tolist()
        return draw_gridworld(row, column, params.size)

    def _observe(self, cell: jax.Array, params: GridWorldParams) -> jax.Array:
        last = params.size - 1
        # The compiler multiplies by 1 / last, which for some sizes misses 1 at the far wall.
        return jnp.where(cell == last, 1, cell / last).astype(jnp.float32)

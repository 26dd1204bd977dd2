"""Drive out of a valley in a car too weak to climb straight up.

The task is from Moore (1990), "Efficient memory-based learning for robot control". The constants
are those of Gymnasium's MountainCar-v0 and MountainCarContinuous-v0.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.state import State
from vibe_rl.options import option

_LEFT, _RIGHT = -1.2, 0.6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MountainCarParams:
    """`force` is the change of velocity in one step at full throttle."""

    force: float = option(0.001, at_least=0)
    gravity: float = option(0.0025)
    max_speed: float = option(0.07, above=0)
    goal_position: float = option(0.5)
    goal_velocity: float = option(0.0)
    max_steps: int = option(200, at_least=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MountainCarContinuousParams(MountainCarParams):
    """A stronger car, a nearer goal and more time."""

    force: float = option(0.0015, at_least=0)
    goal_position: float = option(0.45)
    max_steps: int = option(999, at_least=1)


class _Valley:
    """What the two cars share. Both observe `[position, velocity]`."""

    render_fps = 30

    def observation_space(self, params: MountainCarParams) -> spaces.Box:
        low = np.array([_LEFT, -params.max_speed], np.float32)
        return spaces.Box(low, np.array([_RIGHT, params.max_speed], np.float32))

    def reset(self, key: jax.Array, params: MountainCarParams) -> tuple[jax.Array, State]:
        position = jax.random.uniform(key, (), jnp.float32, -0.6, -0.4)
        vector = jnp.stack([position, jnp.zeros_like(position)])
        return vector, State.start(vector)

    def render(self, state: State, params: MountainCarParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_mountain_car

        position = np.asarray(state.vector)[0].item()
        return draw_mountain_car(position, params.goal_position, _LEFT, _RIGHT)


@dataclasses.dataclass(frozen=True)
class MountainCar(_Valley):
    """Actions 0, 1 and 2 drive left, coast and drive right. Every step gives -1."""

    def default_params(self) -> MountainCarParams:
        return MountainCarParams()

    def action_space(self, params: MountainCarParams) -> spaces.Discrete:
        return spaces.Discrete(3)

    def step(
        self, key: jax.Array, state: State, action: ArrayLike, params: MountainCarParams
    ) -> Step:
        state, terminated = _drive(state, jnp.asarray(action, jnp.float32) - 1, params)
        reward = jnp.full((), -1, jnp.float32)
        return state.vector, state, reward, terminated, state.time >= params.max_steps, {}


@dataclasses.dataclass(frozen=True)
class MountainCarContinuous(_Valley):
    """The action is a throttle in [-1, 1]. A step costs `0.1 action^2`; the goal gives 100."""

    def default_params(self) -> MountainCarContinuousParams:
        return MountainCarContinuousParams()

    def action_space(self, params: MountainCarParams) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (1,))

    def step(
        self, key: jax.Array, state: State, action: ArrayLike, params: MountainCarParams
    ) -> Step:
        throttle = jnp.asarray(action, jnp.float32).reshape(())
        state, terminated = _drive(state, jnp.clip(throttle, -1, 1), params)
        # As in Gymnasium, the cost is on the throttle that was asked for, before clipping.
        reward = 100 * terminated.astype(jnp.float32) - 0.1 * throttle**2
        return state.vector, state, reward, terminated, state.time >= params.max_steps, {}


def _drive(state: State, throttle: jax.Array, params: MountainCarParams) -> tuple[State, jax.Array]:
    """The next state, and whether it is at the goal."""
    position, velocity = state.vector
    velocity += params.force * throttle - params.gravity * jnp.cos(3 * position)
    velocity = jnp.clip(velocity, -params.max_speed, params.max_speed)
    position = jnp.clip(position + velocity, _LEFT, _RIGHT)
    velocity = jnp.where(position <= _LEFT, jnp.maximum(velocity, 0), velocity)
    at_goal = (position >= params.goal_position) & (velocity >= params.goal_velocity)
    return state.advance(jnp.stack([position, velocity])), at_goal

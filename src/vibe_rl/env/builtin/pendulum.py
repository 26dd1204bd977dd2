"""Swing a pendulum up and hold it there, with a motor too weak to lift it directly.

The pendulum is a uniform rod hinged at one end. The constants and the cost are those of Gymnasium's
Pendulum-v1 (Towers et al., 2024, "Gymnasium: a standard interface for reinforcement learning
environments").
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.state import State
from vibe_rl.options import option


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PendulumParams:
    """In SI units. `g` is gravity, as in Gymnasium."""

    g: float = option(10.0)
    mass: float = option(1.0, above=0)
    length: float = option(1.0, above=0)
    dt: float = option(0.05, above=0)
    max_speed: float = option(8.0, at_least=1)  # An episode may start at a speed of 1.
    max_torque: float = option(2.0, above=0)
    max_steps: int = option(200, at_least=1)


@dataclasses.dataclass(frozen=True)
class Pendulum:
    """Observes `[cos, sin, angular velocity]`, with angle 0 upright. The action is a torque.

    The reward is `-(angle^2 + 0.1 velocity^2 + 0.001 torque^2)`. Only the limit ends an episode.
    """

    render_fps = 30

    def default_params(self) -> PendulumParams:
        return PendulumParams()

    def observation_space(self, params: PendulumParams) -> spaces.Box:
        high = np.array([1, 1, params.max_speed], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: PendulumParams) -> spaces.Box:
        return spaces.Box(-params.max_torque, params.max_torque, (1,))

    def reset(self, key: jax.Array, params: PendulumParams) -> tuple[jax.Array, State]:
        high = np.array([math.pi, 1], np.float32)
        state = State.start(jax.random.uniform(key, (2,), jnp.float32, -high, high))
        return _observe(state), state

    def step(self, key: jax.Array, state: State, action: ArrayLike, params: PendulumParams) -> Step:
        angle, spin = state.vector
        torque = jnp.asarray(action, jnp.float32).reshape(())
        torque = jnp.clip(torque, -params.max_torque, params.max_torque)
        from_upright = (angle + math.pi) % math.tau - math.pi
        reward = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)

        inertia = params.mass * params.length**2 / 3
        gravity_torque = params.mass * params.g * params.length / 2 * jnp.sin(angle)
        spin = spin + params.dt / inertia * (gravity_torque + torque)
        spin = jnp.clip(spin, -params.max_speed, params.max_speed)
        # Building on the wrapped angle keeps float32 precise however often the rod goes round.
        state = state.advance(jnp.stack([from_upright + params.dt * spin, spin]))

        terminated, truncated = jnp.zeros((), bool), state.time >= params.max_steps
        return _observe(state), state, reward.astype(jnp.float32), terminated, truncated, {}

    def render(self, state: State, params: PendulumParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_pendulum

        return draw_pendulum(np.asarray(state.vector)[0].item())


def _observe(state: State) -> jax.Array:
    angle, spin = state.vector
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])

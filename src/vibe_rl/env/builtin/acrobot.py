"""Swing the tip of a two-link arm above a line, with a motor only at the elbow.

The task is from Sutton (1996), "Generalization in reinforcement learning: successful examples using
sparse coarse coding". Like Gymnasium's Acrobot-v1, it has the equations of Sutton and Barto (1998),
"Reinforcement learning: an introduction", which add a centrifugal term at the elbow.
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

# The two links are alike.
_MASS, _LENGTH, _TO_CENTRE, _INERTIA = 1.0, 1.0, 0.5, 1.0
_MAX_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AcrobotParams:
    """In SI units. `goal_height` is measured up from the shoulder, and a link is 1 long."""

    gravity: float = option(9.8)
    torque: float = option(1.0, at_least=0)
    dt: float = option(0.2, above=0)
    goal_height: float = option(1.0)
    max_steps: int = option(500, at_least=1)


@dataclasses.dataclass(frozen=True)
class Acrobot:
    """Observes cos and sin of the shoulder's angle, then the elbow's, then both velocities.

    Actions 0, 1 and 2 apply a torque of -1, 0 and 1. A step gives -1, or 0 if it reaches the goal.
    """

    render_fps = 15

    def default_params(self) -> AcrobotParams:
        return AcrobotParams()

    def observation_space(self, params: AcrobotParams) -> spaces.Box:
        high = np.array([1, 1, 1, 1, *_MAX_SPINS], np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: AcrobotParams) -> spaces.Discrete:
        return spaces.Discrete(3)

    def reset(self, key: jax.Array, params: AcrobotParams) -> tuple[jax.Array, State]:
        state = State.start(jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1))
        return _observe(state), state

    def step(self, key: jax.Array, state: State, action: ArrayLike, params: AcrobotParams) -> Step:
        torque = (jnp.asarray(action, jnp.float32) - 1) * params.torque
        # One step of the classical Runge-Kutta method.
        k1 = _rates(state.vector, torque, params.gravity)
        k2 = _rates(state.vector + params.dt / 2 * k1, torque, params.gravity)
        k3 = _rates(state.vector + params.dt / 2 * k2, torque, params.gravity)
        k4 = _rates(state.vector + params.dt * k3, torque, params.gravity)
        vector = state.vector + params.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        angles = (vector[:2] + math.pi) % math.tau - math.pi
        spins = jnp.clip(vector[2:], -_MAX_SPINS, _MAX_SPINS)
        state = state.advance(jnp.concatenate([angles, spins]))

        tip_height = -_LENGTH * (jnp.cos(angles[0]) + jnp.cos(angles[0] + angles[1]))
        terminated = tip_height > params.goal_height
        reward = terminated.astype(jnp.float32) - 1
        return _observe(state), state, reward, terminated, state.time >= params.max_steps, {}

    def render(self, state: State, params: AcrobotParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_acrobot

        shoulder, elbow, _, _ = np.asarray(state.vector).tolist()
        return draw_acrobot(shoulder, elbow, params.goal_height)


def _rates(vector: jax.Array, torque: jax.Array, gravity: float) -> jax.Array:
    """The state's derivative, from `M(q) q'' = f(q, q')` with the 2x2 mass matrix inverted."""
    shoulder, elbow, shoulder_spin, elbow_spin = vector
    coupling = _MASS * _LENGTH * _TO_CENTRE
    along, across = coupling * jnp.cos(elbow), coupling * jnp.sin(elbow)

    m22 = _INERTIA + _MASS * _TO_CENTRE**2
    m12 = m22 + along
    m11 = 2 * m12 + _MASS * _LENGTH**2

    outer_weight = gravity * _MASS * _TO_CENTRE * jnp.sin(shoulder + elbow)
    inner_weight = gravity * _MASS * (_TO_CENTRE + _LENGTH) * jnp.sin(shoulder)
    f1 = across * elbow_spin * (elbow_spin + 2 * shoulder_spin) - inner_weight - outer_weight
    f2 = torque - across * shoulder_spin**2 - outer_weight

    determinant = m11 * m22 - m12**2
    shoulder_rate = (m22 * f1 - m12 * f2) / determinant
    elbow_rate = (m11 * f2 - m12 * f1) / determinant
    return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])


def _observe(state: State) -> jax.Array:
    shoulder, elbow, *spins = state.vector
    return jnp.stack([jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), *spins])

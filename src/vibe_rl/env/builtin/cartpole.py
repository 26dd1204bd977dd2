"""Balance a pole on a cart.

The task is from Barto, Sutton and Anderson (1983), "Neuronlike adaptive elements that can solve
difficult learning control problems". The constants are those of Gymnasium's CartPole-v1.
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
class CartPoleParams:
    """In SI units, with Gymnasium's names. `length` is half the pole, and `tau` the time step."""

    gravity: float = option(9.8)
    masscart: float = option(1.0, above=0)
    masspole: float = option(0.1, above=0)
    length: float = option(0.5, above=0)
    force_mag: float = option(10.0, at_least=0)
    tau: float = option(0.02, above=0)
    # The spaces reach twice as far as the thresholds, and must hold every start.
    x_threshold: float = option(2.4, at_least=0.05)
    theta_threshold_radians: float = option(math.radians(12), at_least=0.05)
    sutton_barto_reward: bool = option(False)
    max_steps: int = option(500, at_least=1)


@dataclasses.dataclass(frozen=True)
class CartPole:
    """Observes `[x, velocity, angle, angular velocity]`. Action 0 pushes left and 1 right.

    Each step gives 1; with `sutton_barto_reward`, the fall gives -1 and other steps 0.
    """

    render_fps = 50

    def default_params(self) -> CartPoleParams:
        return CartPoleParams()

    def observation_space(self, params: CartPoleParams) -> spaces.Box:
        limits = [params.x_threshold, np.inf, params.theta_threshold_radians, np.inf]
        high = 2 * np.array(limits, np.float32)
        return spaces.Box(-high, high)

    def action_space(self, params: CartPoleParams) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: jax.Array, params: CartPoleParams) -> tuple[jax.Array, State]:
        vector = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return vector, State.start(vector)

    def step(self, key: jax.Array, state: State, action: ArrayLike, params: CartPoleParams) -> Step:
        _, velocity, angle, spin = state.vector
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass = params.masscart + params.masspole
        pole_share = params.masspole / mass
        force = jnp.where(action == 1, params.force_mag, -params.force_mag)

        # How the cart would accelerate if the pole's spin stayed the same.
        drive = force / mass + pole_share * params.length * spin**2 * sin
        spin_rate = (params.gravity * sin - drive * cos) / (
            params.length * (4 / 3 - pole_share * cos**2)
        )
        acceleration = drive - pole_share * params.length * spin_rate * cos
        rates = jnp.stack([velocity, acceleration, spin, spin_rate])
        state = state.advance(state.vector + params.tau * rates)

        terminated = (jnp.abs(state.vector[0]) > params.x_threshold) | (
            jnp.abs(state.vector[2]) > params.theta_threshold_radians
        )
        reward = jnp.where(params.sutton_barto_reward, jnp.where(terminated, -1.0, 0.0), 1.0)
        truncated = state.time >= params.max_steps
        return state.vector, state, reward.astype(jnp.float32), terminated, truncated, {}

    def render(self, state: State, params: CartPoleParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_cartpole

        x, _, angle, _ = np.asarray(state.vector).tolist()
        return draw_cartpole(x, angle, params.length, params.x_threshold)

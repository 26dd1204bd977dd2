"""Flip one bit at a time to match a goal: the test of hindsight (Andrychowicz et al. 2017)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.state import State
from vibe_rl.options import option

_KEYS = "observation", "achieved_goal", "desired_goal"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BitFlipParams:
    """With fewer `max_steps` than `bits`, some goals are out of reach."""

    bits: int = option(15, at_least=1, at_most=1024, static=True)
    max_steps: int = option(15, at_least=1)


@dataclasses.dataclass(frozen=True)
class BitFlip:
    """Action i flips bit i. The step that matches the goal gives 0 and ends; others give -1."""

    render_fps = 4

    def default_params(self) -> BitFlipParams:
        return BitFlipParams()

    def observation_space(self, params: BitFlipParams) -> spaces.Dict:
        return spaces.Dict({key: spaces.MultiBinary(params.bits) for key in _KEYS})

    def action_space(self, params: BitFlipParams) -> spaces.Discrete:
        return spaces.Discrete(params.bits)

    def reset(self, key: jax.Array, params: BitFlipParams) -> tuple[dict[str, jax.Array], State]:
        rows = jax.random.bernoulli(key, shape=(2, params.bits)).astype(jnp.int8)  # Bits and goal.
        return self._observe(rows), State.start(rows)

    def step(self, key: jax.Array, state: State, action: ArrayLike, params: BitFlipParams) -> Step:
        bits, goal = state.vector
        bits ^= (jnp.arange(params.bits) == action).astype(jnp.int8)
        state = state.advance(jnp.stack([bits, goal]))
        reward, won = self.compute_reward(bits, goal, params), self.compute_terminated(bits, goal)
        truncated = state.time >= params.max_steps
        return self._observe(state.vector), state, reward, won, truncated, {"is_success": won}

    def compute_reward(self, achieved: jax.Array, desired: jax.Array, params: Any = None) -> Any:
        return self.compute_terminated(achieved, desired).astype(np.float32) - 1.0

    def compute_terminated(
        self, achieved: jax.Array, desired: jax.Array, params: Any = None
    ) -> Any:
        return (achieved == desired).all(axis=-1)

    def render(self, state: State, params: BitFlipParams) -> np.ndarray:
        """The bits above the goal, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.pictures import draw_bits

        return draw_bits(np.asarray(state.vector))

    def _observe(self, rows: jax.Array) -> dict[str, jax.Array]:
        return dict(zip(_KEYS, (rows[0], rows[0], rows[1]), strict=True))

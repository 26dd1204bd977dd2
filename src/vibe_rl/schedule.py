"""Schedules: pure functions of a step count, usable inside `jax.jit`."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from vibe_rl.errors import UsageError

__all__ = ["linear_schedule"]

Decay = Literal["constant", "linear", "cosine"]


def linear_schedule(start: float, end: float, steps: int) -> Callable[[ArrayLike], jax.Array]:
    """Go from `start` to `end` in a straight line over `steps` steps, then stay at `end`."""
    if steps < 0:
        raise UsageError(f"A schedule's steps must be at least 0, but is {steps}.")

    def schedule(step: ArrayLike) -> jax.Array:
        step = jnp.asarray(step, jnp.float32)
        done = jnp.clip(step / float(steps), 0.0, 1.0) if steps else jnp.ones_like(step)
        return (1.0 - done) * start + done * end

    return schedule


def decayed(value: float, decay: Decay, progress: jax.Array) -> jax.Array:
    """`value` once the share `progress` of the budget is spent. Either decay ends at 0."""
    if decay == "cosine":
        return value * 0.5 * (1.0 + jnp.cos(jnp.pi * progress))
    return jnp.asarray(value * (1.0 - progress) if decay == "linear" else value)

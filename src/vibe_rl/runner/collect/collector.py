"""What the driver asks of a collector, and what the two collectors share."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.runner.report import Fault, Report
from vibe_rl.types import AgentState, Clock, Metrics, PyTree, RunState, Transition

# An `info` entry with one of these names is logged as `info_<name>`.
_ROW_KEYS = (
    *("step", "wall_time", "sps", "episodes", "episode_return", "episode_length"),
    *("eval_return", "eval_return_std", "eval_length"),
)


class Collector(Protocol):
    max_iterations: int  # The most that one call of `advance` takes.

    def prepare(self) -> None:
        """Start compiling in the background, for a run that is sure to begin."""

    def initial_state(self) -> RunState: ...

    def resume(self, state: RunState, iteration: int) -> RunState:
        """Get ready to continue from a restored state."""

    def tune(self, agent: Agent) -> None:
        """Go on with an agent that differs only in its float settings."""

    def advance(self, state: RunState, iteration: int, count: int) -> tuple[RunState, Report]:
        """Collect and update `count` times. This consumes `state`."""


def counter(iteration: int) -> np.ndarray:
    """A 64-bit count as [high, low], because JAX's integers have 32 bits."""
    return np.array(divmod(iteration, 2**32), np.uint32)


def increment(count: jax.Array, offset: jax.Array) -> jax.Array:
    """A `counter` plus a small offset."""
    low = count[1] + offset.astype(jnp.uint32)
    return jnp.stack([count[0] + (low < count[1]), low])


def iteration_keys(key: jax.Array, count: jax.Array) -> jax.Array:
    """The keys for collecting and for updating. They do not depend on how chunks are cut."""
    return jax.random.split(jax.random.fold_in(key ^ count[0], count[1]))


def clock_at(count: jax.Array, batch: int, iterations: jax.Array) -> Clock:
    done = count[0].astype(jnp.float32) * 2.0**32 + count[1].astype(jnp.float32)
    return Clock(step=(done + 1.0) * float(batch), progress=done / iterations)


def learned(
    agent: Agent, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
) -> tuple[AgentState, Metrics]:
    """`agent.update`, held to its contract, which matters for an agent of the user's own."""
    new, metrics = agent.update(state, rollout, key, clock)
    name = type(agent).__name__
    before, after = (jax.tree.map(_in_words, s) for s in (state, new))
    if before != after:
        raise UsageError(
            f"{name}.update must keep the structure, shapes and dtypes of its state, but turns "
            f"{before!s:.200} into {after!s:.200}."
        )
    for metric, value in metrics.items():
        if np.shape(value) != () or metric in _ROW_KEYS:
            raise UsageError(
                f"{name}'s metric {metric} must be one number, under a name of its own."
            )
    # A rate that nothing uses must not be logged as if it were.
    used = {name: x for name, x in metrics.items() if name not in agent.unused_settings}
    return new, {"updates": jnp.int32(1), **used}


def _in_words(leaf: Any) -> str:
    return f"{jnp.result_type(leaf)}{list(np.shape(leaf))}"


def faults(rollout: Transition, xp: Any) -> Any:
    """A `Fault` for each step [T, N], in the order of cause and effect. `xp` is np or jnp."""

    def bad(tree: PyTree) -> Any:
        found = xp.zeros(rollout.reward.shape, bool)
        for x in jax.tree.leaves(tree):
            if x.dtype.kind not in "biu":
                found = found | ~xp.isfinite(x).reshape(*found.shape, -1).all(axis=2)
        return found

    code = xp.where(bad(rollout.reward), Fault.REWARD.value, Fault.NONE.value)
    code = xp.where(bad(rollout.next_obs), Fault.OBSERVATION.value, code)
    code = xp.where(bad(rollout.action), Fault.ACTION.value, code)
    return xp.where(bad(rollout.obs), Fault.OBSERVATION.value, code)


def first_fault(codes: np.ndarray) -> tuple[int, Fault] | None:
    """The step and kind of the earliest fault in `codes` [T, N]."""
    if not codes.any():
        return None
    time, env = np.argwhere(codes)[0].tolist()
    return (time + 1) * codes.shape[1], Fault(int(codes[time, env]))


def info_key(name: str, metrics: Any) -> str:
    return f"info_{name}" if name in _ROW_KEYS or name in metrics else name

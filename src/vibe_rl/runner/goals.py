"""Lets hindsight replay ask an environment what a step would have earned under another goal."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.spaces.goals import Goals, goal_places

Batched = Callable[[Any, Any], Any]


def goals_of(source: JaxEnv | HostEnv, frame_stack: int) -> Goals:
    if frame_stack > 1:
        raise UsageError("Hindsight replay cannot stack goals. Leave runner.frame_stack at 1.")
    achieved, desired = goal_places(source.layout)

    def method(name: str, dtype: Any) -> Batched | None:
        if isinstance(source, JaxEnv):
            return _traced(source, name, dtype)
        return _called_back(source, name, dtype, source.layout.parts[achieved].space)

    reward, ends = method("compute_reward", np.float32), method("compute_terminated", np.bool)
    if reward is None:
        raise UsageError(
            "Hindsight replay needs the environment's method compute_reward(achieved_goal, "
            f"desired_goal, {'params' if isinstance(source, JaxEnv) else 'info'}), but it has none."
        )
    return Goals(achieved, desired, lambda *goals: (reward(*goals), ends and ends(*goals)))


def _traced(source: JaxEnv, name: str, dtype: Any) -> Batched | None:
    if (function := getattr(source.env, name, None)) is None:
        return None

    def once(achieved: jax.Array, desired: jax.Array) -> jax.Array:
        return jnp.asarray(_one(function(achieved, desired, source.params), name), dtype).reshape(
            ()
        )

    return jax.vmap(once)


def _called_back(source: HostEnv, name: str, dtype: Any, space: Any) -> Batched | None:
    env: Any = source.first
    if not hasattr(env, "get_wrapper_attr"):
        env = getattr(env.unwrapped, "envs", [None])[0]
    if not hasattr(env, "get_wrapper_attr"):
        raise UsageError(
            "Hindsight replay cannot reach compute_reward inside this vector of environments. "
            "Give an id, or a factory of single environments."
        )
    if not env.has_wrapper_attr(name):
        return None
    function = env.get_wrapper_attr(name)

    def by_row(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        found = [_one(function(*pair, {}), name) for pair in zip(achieved, desired, strict=True)]
        return np.array(found, dtype).reshape(len(found))

    def at_once(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(function(achieved, desired, np.array([{} for _ in achieved])), dtype)

    compute = at_once if _agree(at_once, by_row, space) else by_row

    def on_host(*goals: jax.Array) -> np.ndarray:
        return compute(*(np.array(goal, space.dtype) for goal in goals))

    return lambda achieved, desired: jax.pure_callback(
        on_host, jax.ShapeDtypeStruct(achieved.shape[:1], dtype), achieved, desired
    )


def _agree(at_once: Batched, by_row: Batched, space: Any) -> bool:
    """Whether the method takes batches. Many do, but the convention does not promise it."""
    space = copy.deepcopy(space)
    space.seed(0)
    achieved, desired = np.array([[space.sample() for _ in range(13)] for _ in range(2)])
    desired[::2] = achieved[::2]  # Successes and failures.
    expected = by_row(achieved, desired)
    with contextlib.suppress(Exception):
        found = at_once(achieved, desired)
        return found.shape == expected.shape and np.allclose(found, expected, equal_nan=True)
    return False


def _one(value: Any, name: str) -> Any:
    if np.size(value) != 1:
        raise UsageError(f"For one pair of goals, {name} gives the shape {np.shape(value)}.")
    return value

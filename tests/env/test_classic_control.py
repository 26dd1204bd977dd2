"""The classic tasks, against Gymnasium's own."""

import functools
import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vibe_rl.env import make
from vibe_rl.env.builtin.state import State

# Bounds that reach past every wall, speed limit and goal.
STATE_BOUNDS = {
    "Acrobot-v1": ([-math.pi, -math.pi, -6, -12], [math.pi, math.pi, 6, 12]),
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
}
KEY = jax.random.PRNGKey(0)


@functools.cache
def compiled_step(env_id, **options):
    env, params = make(env_id, **options)
    return jax.jit(lambda state, action: env.step(KEY, state, action, params))


def step_both(env_id, reference, vector, action, **options):
    """Step from one state on both sides, check that they agree, and return our result."""
    vector = np.asarray(vector, np.float32)
    reference.reset()
    reference.unwrapped.state = vector.astype(np.float64)
    expected = reference.step(action)
    ours = compiled_step(env_id, **options)(State(vector, np.int32(0)), action)
    tolerance = 1e-3 if env_id == "Acrobot-v1" else 2e-6
    np.testing.assert_allclose(ours[0], expected[0], rtol=1e-5, atol=tolerance)
    assert float(ours[2]) == pytest.approx(expected[1], rel=1e-5, abs=1e-6)
    assert (bool(ours[3]), bool(ours[4]), ours[5]) == expected[2:]
    return ours


@pytest.mark.parametrize("env_id", STATE_BOUNDS)
def test_spaces_and_limit_match(env_id):
    env, params = make(env_id)
    reference = gymnasium.make(env_id)
    assert env.observation_space(params) == reference.observation_space
    assert env.action_space(params) == reference.action_space
    assert params.max_steps == reference.spec.max_episode_steps


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        *((env_id, {}) for env_id in STATE_BOUNDS),
        ("CartPole-v1", {"sutton_barto_reward": True}),
        ("MountainCar-v0", {"goal_velocity": 0.03}),
        ("Pendulum-v1", {"g": 3.7}),
    ],
)
def test_steps_match_from_all_over_the_state_space(env_id, options):
    rng = np.random.default_rng(0)
    reference = gymnasium.make(env_id, **options)
    reference.action_space.seed(0)
    endings = set()
    for _ in range(400):
        action = reference.action_space.sample()
        if isinstance(reference.action_space, gymnasium.spaces.Box):
            action = 2 * action  # Half of these are out of bounds.
        ours = step_both(env_id, reference, rng.uniform(*STATE_BOUNDS[env_id]), action, **options)
        endings.add(bool(ours[3]))
    assert endings == ({False} if env_id == "Pendulum-v1" else {False, True})


@pytest.mark.parametrize(
    ("env_id", "vector", "action", "index", "limit"),
    [
        ("MountainCar-v0", [-1.19, -0.05], 0, slice(2), [-1.2, 0]),
        ("MountainCar-v0", [0.59, 0.07], 2, slice(2), [0.6, 0.07]),
        ("MountainCarContinuous-v0", [-1.19, -0.05], np.float32([-1]), slice(2), [-1.2, 0]),
        ("MountainCarContinuous-v0", [0.59, 0.07], np.float32([1]), slice(2), [0.6, 0.07]),
        ("Pendulum-v1", [-1.5, -7.9], np.float32([-2]), 2, -8),
        ("Acrobot-v1", [-1.5, 0, 13.5, 0], 0, 4, 4 * math.pi),
    ],
)
def test_walls_and_speed_limits_match(env_id, vector, action, index, limit):
    obs, *_ = step_both(env_id, gymnasium.make(env_id), vector, action)
    np.testing.assert_allclose(obs[index], limit, rtol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "policy", "ends_by_limit"),
    [
        ("CartPole-v1", lambda obs: 1, False),
        ("MountainCar-v0", lambda obs: 2 * int(obs[1] >= 0), False),
        ("MountainCar-v0", lambda obs: 1, True),
        ("MountainCarContinuous-v0", lambda obs: np.float32([1 if obs[1] >= 0 else -1]), False),
        ("MountainCarContinuous-v0", lambda obs: np.float32([0]), True),
        ("Pendulum-v1", lambda obs: np.float32([-obs[2]]), True),
        ("Acrobot-v1", lambda obs: 1, True),
    ],
)
def test_whole_episodes_match(env_id, policy, ends_by_limit):
    reference = gymnasium.make(env_id)
    expected, _ = reference.reset(seed=0)
    state = State.start(jnp.asarray(reference.unwrapped.state, jnp.float32))
    flags = [False, False]
    while not any(flags):
        action = policy(expected)
        expected, reward, *flags, _ = reference.step(action)
        obs, state, our_reward, *our_flags, _ = compiled_step(env_id)(state, action)
        np.testing.assert_allclose(obs, expected, atol=1e-3)
        assert float(our_reward) == pytest.approx(reward, abs=1e-3)
        assert [bool(flag) for flag in our_flags] == flags
    assert flags == [not ends_by_limit, ends_by_limit]


def test_a_fall_on_the_last_step_is_terminated_and_truncated():
    state = State(jnp.array([2.39, 3, 0, 0]), jnp.int32(499))
    *_, terminated, truncated, _ = compiled_step("CartPole-v1")(state, 1)
    assert terminated and truncated


@pytest.mark.parametrize(
    ("env_id", "low", "high"),
    [
        ("Acrobot-v1", [-0.1] * 4, [0.1] * 4),
        ("CartPole-v1", [-0.05] * 4, [0.05] * 4),
        ("MountainCar-v0", [-0.6, 0], [-0.4, 0]),
        ("MountainCarContinuous-v0", [-0.6, 0], [-0.4, 0]),
        ("Pendulum-v1", [-math.pi, -1], [math.pi, 1]),
    ],
)
def test_starts_differ_and_are_uniform(env_id, low, high):
    env, params = make(env_id)
    _, states = jax.jit(jax.vmap(lambda key: env.reset(key, params)))(jax.random.split(KEY, 4000))
    starts = np.asarray(states.vector)
    assert len(np.unique(starts, axis=0)) > 3900
    for column, lowest, highest in zip(starts.T, low, high, strict=True):
        quartiles = np.quantile(column, [0, 0.25, 0.5, 0.75, 1])
        expected = np.linspace(lowest, highest, 5)
        np.testing.assert_allclose(quartiles, expected, atol=0.03 * (highest - lowest))

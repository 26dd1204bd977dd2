"""The host loop's NumPy actor chooses what the compiled agent would."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from toys import small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.runner.collect.host_actor import HostActor

VECTOR = Box(-2.0, 2.0, (5,))
CASES = {
    "categorical": ("ppo", {}, VECTOR, Discrete(3), False),
    "masked": ("ppo", {}, Discrete(6), Discrete(3), True),
    "several choices": ("a2c", {"activation": "silu"}, VECTOR, MultiDiscrete([3, 3]), False),
    "normalised gaussian": ("ppo", {"normalize_obs": True}, VECTOR, Box(-1.0, 1.0, (2,)), False),
}


@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_agent_does_with_fresh_noise_at_every_step(case):
    name, fields, observations, actions, masked = CASES[case]
    task = Task(observations, actions, num_envs=4, masked=masked)
    agent = algorithm_named(name).agent(small(name, **fields), task)
    rng, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    shapes = jax.eval_shape(agent.init, key).policy
    policy = jax.tree.map(lambda x: rng.uniform(0.1, 0.3, x.shape).astype(x.dtype), shapes)
    floats = np.array(jax.tree.leaves(agent), np.float32)
    actor = HostActor(agent, shapes, slice(1, 4))
    assert actor.in_numpy is not None

    act, compiled = actor.for_rollout(jax.tree.leaves(policy), floats, key), jax.jit(agent.act)
    for _ in range(2):  # A rollout may outlast its first draw.
        key, noise_key = jax.random.split(key)
        for noise in np.asarray(agent.noise(noise_key, (agent.rollout_steps, 4))):
            spec = task.observation_spec
            obs = jax.tree.map(lambda x: rng.integers(2, size=(3, *x.shape)).astype(x.dtype), spec)
            found, wanted = act(None, obs)[0], compiled(policy, None, obs, noise[1:])[0]
            assert found.dtype == wanted.dtype
            np.testing.assert_allclose(found, wanted, atol=1e-5)

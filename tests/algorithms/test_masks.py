"""Masks in the agents' pure functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from toys import DISCRETE, small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.nn.mlp import MLP, Dense
from vibe_rl.spaces.layout import Observation
from vibe_rl.types import Clock, Transition

KEY = jax.random.PRNGKey(0)
CLOCK = Clock(jnp.float32(1e6), jnp.float32(0))
update = jax.jit(lambda agent, state, rollout: agent.update(state, rollout, KEY, CLOCK))


def build(algorithm, actions, **fields):
    config = small(algorithm, **fields)
    task = Task(Box(0, 1, (1,)), actions, buffer_size=64, masked=True)
    agent = algorithm_of(config).agent(config, task)
    # Unjitted, as each operation then compiles once for all the configs.
    return agent, agent.init(KEY)


def seen(mask):
    mask = np.asarray(mask, bool)
    return Observation((np.ones((*mask.shape[:-1], 1), np.float32),), mask)


def rollout(mask, action, next_mask):
    """One environment's steps, each with a reward of 1 and truncated."""
    shape = (len(action), 1)
    obs, next_obs = (seen(np.asarray(flags)[:, None]) for flags in (mask, next_mask))
    flags = np.zeros(shape, bool), np.ones(shape, bool)
    return Transition(obs, np.int32(action)[:, None], np.ones(shape, "f"), next_obs, *flags)


def constant(*outputs):
    return MLP((Dense(jnp.zeros((1, len(outputs))), jnp.float32(outputs)),), "relu")


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_exploration_is_even_over_what_is_allowed_and_an_empty_mask_allows_all(algorithm):
    agent, state = build(algorithm, Discrete(4))
    act = jax.jit(lambda obs: agent.act(state.policy, None, obs, agent.noise(KEY, (4000,)))[0])
    for mask, shares in (([0, 1, 0, 1], [0, 2000, 0, 2000]), ([0, 0, 0, 0], [1000] * 4)):
        np.testing.assert_allclose(np.bincount(act(seen([mask] * 4000))), shares, rtol=0.1)


def test_each_entry_of_an_action_has_its_own_empty_mask():
    agent, _ = build("a2c", MultiDiscrete([2, 3, 1]))
    found = jax.jit(agent.action_mask)(seen([[0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1]]))
    assert found.astype(int).tolist() == [[1, 1, 0, 1, 0, 1], [0, 1, 1, 1, 1, 1]]


@pytest.mark.parametrize(
    ("algorithm", "fields", "online", "target", "loss"),
    [
        # Action 0 is worth 0. The target is 1 + 0.5 x the value of the action that is chosen next.
        ("dqn", {"double_q": False}, (0, 9, 2, 1), (0, 50, 4, 6), 0.5 * 4**2),
        ("dqn", {"double_q": True}, (0, 9, 2, 1), (0, 50, 4, 6), 0.5 * 3**2),
        ("qrdqn", {"n_quantiles": 1}, (0, 9, 2, 1), (0, 50, 4, 6), 0.5 * 3),
    ],
)
def test_targets_use_the_next_steps_mask(algorithm, fields, online, target, loss):
    agent, state = build(
        algorithm, Discrete(4), hidden_sizes=(), gamma=0.5, huber_delta=None, **fields
    )
    training = state.learner.training._replace(target=constant(*target))
    state = state._replace(
        policy=state.policy._replace(network=constant(*online)),
        learner=state.learner._replace(training=training),
    )
    steps = rollout([[1, 1, 0, 0]], [0], [[0, 0, 1, 1]])
    assert update(agent, state, steps)[1]["loss"] == pytest.approx(loss)


def test_q_learnings_target_uses_the_next_steps_mask():
    agent, state = build("q_learning", Discrete(3), bins=1, gamma=0.5, lr=1.0)
    state = state._replace(policy=state.policy._replace(values=jnp.float32([[0, 50, -4]])))
    state, _ = update(agent, state, rollout([[1, 1, 0]], [0], [[0, 0, 1]]))
    assert state.policy.values.tolist() == [[-1, 50, -4]]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn"])
def test_few_of_1400_actions_give_a_finite_loss_and_gradient(algorithm):
    agent, state = build(algorithm, Discrete(1400))
    action = np.arange(agent.rollout_steps) * 80
    mask = np.isin(np.arange(1400), [5, 1399])[None] | (np.arange(1400)[None] == action[:, None])
    state, metrics = update(agent, state, rollout(mask, action, mask))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))
    assert metrics.get("entropy", np.log(3)) == pytest.approx(np.log(3), abs=1e-3)


@pytest.mark.parametrize("recurrent", [False, True])
def test_ppos_first_ratio_is_one_under_alternating_masks(recurrent):
    fields = {"recurrent": recurrent, "sequence_length": 5, "memory_size": 4, "lr": 0.0}
    fields["n_minibatches"] = 8  # More than there are sequences.
    agent, state = build("ppo", Discrete(4), **fields)
    actor = jax.tree.map(lambda x: 30 * x, state.policy.network.actor)  # So that memory matters.
    policy = state.policy._replace(network=state.policy.network._replace(actor=actor))
    masks = np.array([[1, 1, 1, 0], [0, 0, 1, 1]] * 9)
    act = jax.jit(lambda memory, obs: agent.act(policy, memory, obs, None))
    ended = np.arange(16) % 7 == 6
    memories, actions = [agent.blank_memory(1)], []
    for time in range(16):
        action, memory = act(memories[-1], seen(masks[time : time + 1]))
        memories.append(agent.blank_memory(1) if ended[time] else memory)
        actions.append(action[0])
    steps = rollout(masks[:16], actions, masks[1:17])._replace(
        truncated=ended[:, None], memory=np.array(memories[:16]) if recurrent else None
    )
    metrics = update(agent, state._replace(policy=policy), steps)[1]
    assert (metrics["approx_kl"], metrics["clip_fraction"]) == pytest.approx((0, 0), abs=2e-7)

"""The agents' pure functions, on rollouts written by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from runs import leaf_bytes
from toys import ALGORITHMS, small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.nn.mlp import MLP, Dense
from vibe_rl.types import Clock, Transition

KEY = jax.random.PRNGKey(0)
CLOCK = Clock(jnp.float32(1e6), jnp.float32(0))
# Tests that differ only in float settings share one compiled update.
ONE_STEP = {"n_epochs": 1, "n_minibatches": 1, "normalize_obs": True, "lr_schedule": "linear"}
update = jax.jit(lambda agent, *arguments: agent.update(*arguments))


def build(algorithm, num_envs=1, warmup_steps=0, **fields):
    config = small(algorithm, **fields)
    actions = Box(-1, 1, (1,)) if algorithm == "sac" else Discrete(2)
    task = Task(Box(-np.inf, np.inf, (1,)), actions, num_envs, 64, warmup_steps)
    agent = algorithm_of(config).agent(config, task)
    # Unjitted, as each operation then compiles once for all the configs.
    return agent, agent.init(KEY)


def rollout(agent, obs=None, next_obs=None, terminated=False, truncated=False):
    shape = (agent.rollout_steps, agent.task.num_envs)
    varied = np.random.default_rng(0).normal(size=(*shape, 1)).astype(np.float32)
    obs = varied if obs is None else np.full((*shape, 1), obs, np.float32)
    next_obs = obs if next_obs is None else np.full((*shape, 1), next_obs, np.float32)
    discrete = isinstance(agent.task.action_space, Discrete)
    action = (varied[..., 0] > 0).astype(np.int32) if discrete else np.zeros_like(varied)
    flags = np.full(shape, terminated), np.full(shape, truncated)
    return Transition(obs, action, np.ones(shape, np.float32), next_obs, *flags)


def linear(*columns):
    """The network x -> x @ columns, with no bias."""
    weight = jnp.array(columns, jnp.float32).T
    return MLP((Dense(weight, jnp.zeros(weight.shape[1])),), "relu")


@pytest.mark.parametrize(("terminated", "wanted"), [(False, 10), (True, 1)])
def test_ppo_bootstraps_from_the_final_observation(terminated, wanted):
    agent, state = build("ppo", gamma=0.9)
    policy = state.policy._replace(network=state.policy.network._replace(critic=linear([10])))
    steps = rollout(agent, 0, 1, terminated, truncated=True)  # V(reset) = 0 and V(final) = 10
    samples, next_value = jax.jit(type(agent).samples)(agent, policy, steps)
    advantage = agent.advantages(steps, samples.value, next_value)
    np.testing.assert_allclose(samples.value + advantage, wanted, rtol=1e-6)


@pytest.mark.parametrize(("terminated", "wanted"), [(False, 10), (True, 1)])
def test_dqn_bootstraps_from_the_final_observation(terminated, wanted):
    agent, state = build("dqn", gamma=0.9, hidden_sizes=())
    network = linear([10], [10])
    training = state.learner.training._replace(target=network)
    state = state._replace(
        policy=state.policy._replace(network=network),
        learner=state.learner._replace(training=training),
    )
    _, metrics = update(agent, state, rollout(agent, 0, 1, terminated, True), KEY, CLOCK)
    assert metrics["loss"] == pytest.approx(wanted - 0.5)  # Huber's, of Q = 0


@pytest.mark.parametrize(("terminated", "wanted"), [(False, 10), (True, 1)])
def test_sac_bootstraps_from_the_lower_critic_of_the_final_observation(terminated, wanted):
    agent, state = build("sac", gamma=0.9, hidden_sizes=(), init_alpha=1e-9)
    critics = linear([10, 0]), linear([20, 0])
    training = state.learner.training._replace(critics=critics, targets=critics)
    state = state._replace(learner=state.learner._replace(training=training))
    _, metrics = update(agent, state, rollout(agent, 0, 1, terminated, True), KEY, CLOCK)
    assert metrics["critic_loss"] == pytest.approx(wanted**2, rel=1e-4)


@pytest.mark.parametrize(("goal", "rises"), [(5.0, True), (-5.0, False)])
def test_the_temperature_moves_towards_the_target_entropy(goal, rises):
    agent, state = build("sac", target_entropy=goal)
    assert (update(agent, state, rollout(agent), KEY, CLOCK)[1]["alpha"] > 1) == rises


def test_sac_warms_up_with_uniform_actions():
    agent, state = build("sac", warmup_steps=10)
    act = jax.jit(lambda obs: agent.act(state.policy, None, obs, agent.noise(KEY, (8000,)))[0])
    actions = act(np.zeros((8000, 1), np.float32))
    np.testing.assert_allclose(np.histogram(actions, 4, (-1, 1))[0], 2000, rtol=0.08)


def test_epsilon_is_one_in_the_warm_up_and_then_follows_its_line():
    agent, state = build("dqn", warmup_steps=20, epsilon_end=0.2, epsilon_decay_steps=100)
    found = [
        update(agent, state, rollout(agent), KEY, CLOCK._replace(step=jnp.float32(step)))[1]
        for step in (19, 50, 2**33)
    ]
    assert [metrics["epsilon"] for metrics in found] == pytest.approx([1, 0.6, 0.2])
    assert [metrics["updates"] for metrics in found] == [0, 1, 1]


@pytest.mark.parametrize("num_envs", [1, 3, 32])
def test_intervals_do_not_stretch_each_other(num_envs):
    agent, state = build("dqn", num_envs, train_freq=10, gradient_steps=2, target_update_freq=501)
    steps, copies, updates = 0, 0, 0
    batch, target = rollout(agent), leaf_bytes(state.learner.training.target)
    while steps < 10_100:
        state, metrics = update(agent, state, batch, KEY, CLOCK)
        before, target = target, leaf_bytes(state.learner.training.target)
        copies += target != before
        steps, updates = steps + batch.reward.size, updates + int(metrics["updates"])
    assert (copies, updates) == (20, steps // 10 * 2)


def test_replay_is_raw_and_samples_meet_the_current_statistics():
    agent, state = build("dqn", 2, hidden_sizes=(), normalize_obs=True, lr=0.0, batch_size=8)
    state = state._replace(policy=state.policy._replace(network=linear([1], [1])))
    moments = state.policy.normalizer._replace(samples=jnp.float32(1e9))
    for mean in (1000.0, 996.0):
        moments = moments._replace(mean=jnp.array([mean]), var=jnp.array([4.0]))
        state = state._replace(policy=state.policy._replace(normalizer=moments))
        state, metrics = update(agent, state, rollout(agent, 1002), KEY, CLOCK)
        assert metrics["q_mean"] == pytest.approx((1002 - mean) / 2, rel=1e-4)
    assert state.learner.replay.data.obs[:4, 0].tolist() == [1002] * 4


def test_gradient_steps_within_an_update_draw_different_noise():
    frozen = {"actor_lr": 0.0, "critic_lr": 0.0, "alpha_lr": 0.0, "target_entropy": -1.0}
    entropies = []
    for count in (1, 2):
        agent, state = build("sac", gradient_steps=count, **frozen)
        entropies.append(update(agent, state, rollout(agent), KEY, CLOCK)[1]["entropy"])
    assert abs(entropies[0] - entropies[1]) > 1e-4


def test_ppos_first_ratio_is_one_although_statistics_move():
    agent, state = build("ppo", **ONE_STEP)
    new, metrics = update(agent, state, rollout(agent), KEY, CLOCK)
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-6)
    assert new.policy.normalizer.samples == 16


def test_the_kl_stop_ends_an_update_early():
    counts = []
    for limit in (1e3, 1e-7):
        agent, state = build("ppo", lr=0.05, n_epochs=5, target_kl=limit)
        new, metrics = update(agent, state, rollout(agent), KEY, CLOCK)
        counts.append((metrics["updates"], new.learner.optimizer.count))
    assert counts == [(10, 10), (1, 1)]


def test_a_linear_schedule_scales_the_step():
    agent, state = build("ppo", lr=0.01, **ONE_STEP)
    new, metrics = update(agent, state, rollout(agent), KEY, CLOCK._replace(progress=0.75))
    moved = new.policy.network.critic.layers[-1].bias - state.policy.network.critic.layers[-1].bias
    # Adam's first step has the size of the learning rate.
    assert [metrics["lr"], abs(moved[0])] == pytest.approx([0.0025, 0.0025], rel=1e-2)


def test_a_shared_backbone_learns():
    agent, state = build("ppo", shared_backbone=True, hidden_sizes=(8, 4))
    network = update(agent, state, rollout(agent), KEY, CLOCK)[0].policy.network
    assert [layer.weight.shape for layer in network.actor.layers] == [(4, 2)]
    assert leaf_bytes(network.backbone) != leaf_bytes(state.policy.network.backbone)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_sample_gives_finite_results(algorithm):
    sizes = {"n_steps": 1, "n_minibatches": 1, "normalize_reward": True}
    fields = sizes if algorithm == "ppo" else {"batch_size": 1}
    agent, state = build(algorithm, normalize_obs=True, **fields)
    for _ in range(2):
        state, metrics = update(agent, state, rollout(agent), KEY, CLOCK)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_program_does_not_grow_with_gradient_steps(algorithm):
    sizes = []
    for count in (2, 1000):
        field = "n_epochs" if algorithm == "ppo" else "gradient_steps"
        agent, state = build(algorithm, **{field: count})
        sizes.append(update.lower(agent, state, rollout(agent), KEY, CLOCK).as_text().count("\n"))
    assert sizes[0] == sizes[1]


def test_float_hyperparameters_are_traced():
    agent, state = build("ppo")
    other = type(agent)(dataclasses.replace(agent.config, lr=0.5, gamma=0.5), agent.task)
    one, two = (update.lower(a, state, rollout(a), KEY, CLOCK).as_text() for a in (agent, other))
    assert one == two


def test_cutting_episodes_truncates_each_environments_newest_step():
    agent, state = build("dqn", 2, n_step=3, train_freq=4)
    state = agent.cut_episodes(update(agent, state, rollout(agent), KEY, CLOCK)[0])
    assert np.flatnonzero(state.learner.replay.data.truncated).tolist() == [2, 3]

"""Sampling from a policy, and reading its probabilities and values."""

import copy
import json
import pickle
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import special, stats

from policies import random_policy
from runs import train
from toys import small
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.policy.policy import Policy, parts_of

VECTOR, CHOICE = Box(-2.0, 2.0, (3,)), Discrete(4, start=10)
LOPSIDED = Box(np.float32([1.0]), np.float32([7.0]))
OBS, MASK = np.float32([0.3, -1.0, 0.5]), np.array([True, False, True, True])
MANY = np.tile(OBS, (20_000, 1))


def policy_of(algorithm, actions=CHOICE, **fields):
    policy = random_policy(algorithm, VECTOR, actions, **fields)
    agent, weights, origin = parts_of(policy)
    if hasattr(weights, "epsilon"):
        policy = Policy(agent, weights._replace(epsilon=np.float32(0.3)), origin)
    policy.seed(0)
    return policy


def by_hand(mlp, x, activation):
    for layer in mlp.layers[:-1]:
        x = activation(x @ layer.weight + layer.bias)
    return x @ mlp.layers[-1].weight + mlp.layers[-1].bias


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "qrdqn", "q_learning", "ucb_bandit"])
def test_samples_follow_the_probabilities_under_a_mask(algorithm):
    policy = policy_of(algorithm)
    chances = policy.probabilities(OBS, MASK)
    assert chances[1] == 0 and chances.sum() == pytest.approx(1)
    drawn = policy(MANY, MASK, deterministic=False)
    np.testing.assert_allclose(np.bincount(drawn - 10, minlength=4) / 20_000, chances, atol=0.012)
    log_probs = policy.log_prob(MANY[:4], np.arange(10, 14), MASK)
    assert log_probs[1] == -np.inf
    np.testing.assert_allclose(np.exp(log_probs), chances, atol=1e-6)


def test_ppos_probabilities_and_value_are_those_of_its_layers():
    policy = policy_of("ppo")
    network = parts_of(policy).weights.network
    expected = special.softmax(by_hand(network.actor, OBS, np.tanh))
    np.testing.assert_allclose(policy.probabilities(OBS), expected, atol=1e-5)
    assert policy.value(OBS) == pytest.approx(by_hand(network.critic, OBS, np.tanh)[0], abs=1e-5)
    assert policy.value(MANY[:5]).shape == (5,)


def test_dqns_values_are_those_of_its_layers_and_it_explores_by_epsilon():
    policy = policy_of("dqn")
    q = by_hand(parts_of(policy).weights.network, OBS, lambda x: np.maximum(x, 0))
    np.testing.assert_allclose(policy.q_values(OBS), q, atol=1e-5)
    mask = np.arange(4) != q.argmax()
    np.testing.assert_allclose(policy.q_values(OBS, mask), np.where(mask, q, -np.inf), atol=1e-5)
    assert policy.value(OBS, mask) == pytest.approx(np.sort(q)[-2], abs=1e-5)
    np.testing.assert_allclose(np.sort(policy.probabilities(OBS, mask)), [0, 0.1, 0.1, 0.8], 1e-5)


def test_several_choices_have_a_probability_for_each_option():
    policy = policy_of("a2c", MultiDiscrete([3, 2], start=[5, 0]))
    chances = policy.probabilities(OBS)
    np.testing.assert_allclose([chances[:3].sum(), chances[3:].sum()], 1, rtol=1e-5)
    assert np.exp(policy.log_prob(OBS, [7, 0])) == pytest.approx(chances[2] * chances[3], rel=1e-4)


def test_a_gaussians_density_is_in_the_spaces_units():
    policy = policy_of("ppo", LOPSIDED)
    network = parts_of(policy).weights.network
    mean, deviation = 4 + 3 * by_hand(network.actor, OBS, np.tanh), 3 * np.exp(network.log_std)
    expected = stats.norm.logpdf(2.5, mean, deviation)[0]
    assert policy.log_prob(OBS, [2.5]) == pytest.approx(expected, abs=1e-4)


def test_sacs_density_integrates_to_its_samples_even_in_the_warm_up():
    agent, weights, origin = parts_of(policy_of("sac", LOPSIDED))
    # Small weights keep the density off the bounds, where a grid cannot follow it.
    network = jax.tree.map(lambda x: x / 3, weights.network)
    policy, grid = (
        Policy(agent, weights._replace(network=network), origin),
        np.linspace(1, 7, 20_001),
    )
    policy.seed(0)
    middles = (grid[1:, None] + grid[:-1, None]) / 2
    cumulative = np.cumsum(np.exp(policy.log_prob(MANY, middles))) * 6 / 20_000
    drawn = policy(MANY, deterministic=False)[:, 0]
    assert cumulative[-1] == pytest.approx(1, abs=0.01)
    shares = np.searchsorted(np.sort(drawn), grid[1:]) / 20_000
    np.testing.assert_allclose(shares, cumulative, atol=0.02)
    assert policy.log_prob(OBS, [7.5]) == -np.inf and np.isfinite(policy.log_prob(OBS, [7.0]))


def test_memory_changes_what_a_recurrent_policy_tells():
    policy = policy_of("ppo", recurrent=True, memory_size=4)
    action, memory = policy.step(OBS, deterministic=False)
    assert action in CHOICE
    np.testing.assert_allclose(memory, policy.step(OBS)[1], atol=1e-6)
    assert policy.value(OBS, memory=memory) != policy.value(OBS)
    assert policy.probabilities(OBS, memory=memory).argmax() + 10 == policy.step(OBS, memory)[0]


def test_a_seed_or_a_key_repeats_samples_and_jit_needs_the_key():
    policy, key = policy_of("ppo"), jax.random.key(3)
    first, second = (policy(MANY[:50], deterministic=False).tolist() for _ in range(2))
    policy.seed(0)
    assert policy(MANY[:50], deterministic=False).tolist() == first != second
    sample = jax.jit(lambda obs, key: policy(obs, deterministic=False, key=key))
    assert (sample(MANY[:50], key) == policy(MANY[:50], deterministic=False, key=key)).all()
    score = jax.vmap(lambda obs, action: policy.log_prob(obs, action))
    np.testing.assert_allclose(np.exp(score(MANY[:4], 10 + jnp.arange(4))).sum(), 1, rtol=1e-5)
    with pytest.raises(UsageError, match="needs key="):
        jax.jit(lambda obs: policy(obs, deterministic=False))(OBS)


@pytest.mark.parametrize(
    ("algorithm", "call", "message"),
    [
        ("ppo", lambda p: p.q_values(OBS), "no q_values.*probabilities, log_prob, value"),
        ("sac", lambda p: p.value(OBS), "no value.*sampled actions, log_prob.*checkpoints"),
        ("sac", lambda p: p.probabilities(OBS), "continuous"),
        ("sac", lambda p: p.log_prob(OBS, [np.nan]), "is not in Box"),
        ("ppo", lambda p: p.log_prob(OBS, 0), "is not in Discrete"),
        ("ppo", lambda p: p.log_prob(OBS, 10.5), "is not in Discrete"),
        ("ppo", lambda p: p.log_prob(MANY[:3], [10, 11]), r"shape \(3,\)"),
        ("ppo", lambda p: p(OBS, key=jax.random.key(0)), "deterministic=False"),
        ("ppo", lambda p: p(OBS, deterministic=False, key=3), "one JAX key"),
        ("ppo", lambda p: p.seed(-1), "seed must be"),
    ],
)
def test_what_a_policy_lacks_or_cannot_take_is_named(algorithm, call, message):
    with pytest.raises(UsageError, match=message):
        call(policy_of(algorithm, LOPSIDED if algorithm == "sac" else CHOICE))


def test_values_of_scaled_rewards_are_not_passed_off_as_returns(caplog):
    policy_of("ppo", normalize_reward=True).value(OBS)
    assert "units of the scaled rewards" in caplog.text


def test_copies_act_alike_and_only_seeded_ones_sample_alike():
    encoder = eqx.nn.MLP(3, 4, 4, 1, final_activation=lambda x: 2 * x, key=jax.random.key(0))
    policy, obs = policy_of("ppo", encoder=encoder), np.random.default_rng(0).normal(size=(99, 3))
    copies = copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))
    expected = policy(obs, deterministic=False).tolist()
    for other in copies:
        assert other(obs).tolist() == policy(obs).tolist()
        assert other(obs, deterministic=False).tolist() == expected
    unseeded = random_policy("ppo", VECTOR, CHOICE)
    one, two = (copy.deepcopy(unseeded)(MANY[:200], deterministic=False) for _ in range(2))
    assert one.tolist() != two.tolist()

    program = "import pickle, sys; p, x = pickle.load(sys.stdin.buffer); print(p(x).tolist())"
    found = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps((policy, obs))
    )
    assert json.loads(found) == policy(obs).tolist()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_eval_scores_the_sampled_policy(env_id, capsys):
    train(env_id, small("ppo", lr=0.0))  # Its policy is all but uniform.

    def score(*flags):
        assert main(["eval", "run", "--json", "--episodes", "200", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    sampled = score("--stochastic")
    assert sampled["mean_return"] == pytest.approx(22.2, abs=3)  # That of random actions.
    assert sampled == score("--stochastic") != score()

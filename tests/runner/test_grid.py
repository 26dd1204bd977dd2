"""Algorithms x observations x collectors, and masks from each source. Every run must learn."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

import vibe_rl
from puzzles import PUZZLE_FORMS, Guess, GymPuzzle, Recall
from runs import column, fit
from toys import COLLECTORS, CONTINUOUS, DISCRETE, TABULAR, small
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy

NETWORKS = {"cnn_channels": (8,), "cnn_features": 16, "hidden_sizes": (16,), "gamma": 0.5}
CRITICS = {**NETWORKS, "actor_lr": 0.01, "critic_lr": 0.01, "train_freq": 4}
QUICK = {
    "ppo": {**NETWORKS, "lr": 0.01, "n_steps": 8, "n_minibatches": 1, "n_epochs": 4},
    "a2c": {**NETWORKS, "lr": 0.01, "n_steps": 4, "optimizer": "adam", "ent_coef": 0.05},
    "dqn": {**NETWORKS, "lr": 0.01, "target_update_freq": 50, "train_freq": 4},
    "qrdqn": {**NETWORKS, "lr": 0.01, "target_update_freq": 50, "train_freq": 4},
    "pqn": {**NETWORKS, "lr": 0.01, "n_steps": 8, "n_minibatches": 1, "n_epochs": 4},
    **{name: {**CRITICS, "init_alpha": 0.1} for name in ("sac", "tqc", "crossq")},
    **{name: {**CRITICS, "actor_lr": 0.003, "action_noise_std": 0.5} for name in ("td3", "ddpg")},
}
BOX = Box(9, 13, (1,))


def solve(algorithm, form, puzzle, steps=1600, **fields):
    """The score for each step, of a policy that has been through a file and plays Gymnasium's."""
    algo = small(algorithm, **QUICK.get(algorithm, {}) | fields)
    env = PUZZLE_FORMS[form](puzzle)
    agent, state, rows = fit(env, algo, total_timesteps=steps, num_envs=4, eval_episodes=5)
    Policy(agent, state.policy, Origin()).save("policy")
    policy, env, rewards = vibe_rl.load_policy("policy"), GymPuzzle(puzzle), []
    assert policy.observation_space == env.observation_space
    for seed in range(20):
        (obs, info), memory = env.reset(seed=seed), None
        for _ in range(puzzle.length):
            mask = env.action_masks() if puzzle.masks == "method" else info.get("action_mask")
            action, memory = policy.step(obs, memory, action_mask=mask)
            obs, reward, _, _, info = env.step(action)
            rewards.append(reward)
    return np.mean(rewards), column(rows, "eval_return")[-1] / puzzle.length


# Each kind meets both collectors, and each family of algorithms that can take it.
@pytest.mark.parametrize(
    ("algorithm", "observation", "form"),
    [
        ("ppo", "nested", "jax"),
        ("ppo", "image in a dict", "gymnasium"),
        ("a2c", "channels first", "jax"),
        ("a2c", "multi-discrete", "gymnasium"),
        ("dqn", "channels last", "jax"),
        ("dqn", "nested", "gymnasium"),
        ("qrdqn", "matrix", "jax"),
        ("qrdqn", "channels first", "gymnasium"),
        ("sac", "image in a dict", "jax"),
        ("sac", "multi-binary", "gymnasium"),
        ("pqn", "image in a dict", "jax"),
        ("pqn", "nested", "gymnasium"),
        ("tqc", "nested", "gymnasium"),
        ("crossq", "nested", "jax"),
        ("crossq", "image in a dict", "gymnasium"),
        ("td3", "image in a dict", "jax"),
        ("ddpg", "nested", "gymnasium"),
        ("q_learning", "multi-discrete", "jax"),
        ("q_learning", "matrix", "gymnasium"),
        ("epsilon_greedy_bandit", "multi-binary", "jax"),
        ("epsilon_greedy_bandit", "discrete", "gymnasium"),
        ("ucb_bandit", "discrete", "jax"),
        ("ucb_bandit", "nested", "gymnasium"),
    ],
)
@pytest.mark.slow
def test_every_algorithm_reads_the_clue(algorithm, observation, form):
    puzzle = Guess(observation, BOX if algorithm in CONTINUOUS else Discrete(3, start=2))
    fields = {} if algorithm in TABULAR else {"normalize_obs": True}
    fields |= {"dueling": True, "n_step": 2} if "dqn" in algorithm and form == "jax" else {}
    assert min(solve(algorithm, form, puzzle, **fields)) > (
        0.8 if algorithm in CONTINUOUS else 0.999
    )


@pytest.mark.parametrize("source", ["obs", "info", "method"])
@pytest.mark.parametrize("algorithm", DISCRETE)
def test_an_environment_that_raises_on_a_masked_action(algorithm, source, caplog):
    keys = {"obs_keys": ["clue"]} if source == "obs" and algorithm in ("a2c", "dqn") else {}
    assert solve(algorithm, "gymnasium", Guess(masks=source), 800, **keys) == (1, 1)
    if source != "obs" and algorithm in TABULAR:
        vibe_rl.load_policy("policy")([1, 0, 0])
        assert caplog.text.count("trained with action masks, but got none") == 1


@pytest.mark.parametrize(
    ("algorithm", "source"), [("a2c", "obs"), ("dqn", "method"), ("q_learning", "info")]
)
def test_jax_environments_give_masks_too(algorithm, source, caplog):
    scores = solve(algorithm, "jax", Guess(masks=source))
    assert scores == (1, 0.75 if source == "info" else 1)
    assert ("first action is not masked" in caplog.text) == (source == "info")


@pytest.mark.parametrize(
    ("algorithm", "form", "puzzle"),
    [
        ("ppo", "gymnasium", Guess(actions=MultiDiscrete([3, 2], start=[5, -1]), masks="info")),
        ("a2c", "jax", Guess(actions=MultiBinary(3))),
        ("a2c", "gymnasium", Guess(actions=BOX)),
    ],
)
def test_other_actions(algorithm, form, puzzle):
    floor = 0.8 if puzzle.actions is BOX else 0.999
    assert min(solve(algorithm, form, puzzle, 2400)) > floor


@pytest.mark.parametrize(
    ("algorithm", "form", "puzzle", "fields"),
    [
        ("dqn", "gymnasium", Guess("channels last", masks="method"), {"replay": "prioritized"}),
        ("td3", "jax", Guess("nested", BOX), {"replay": "prioritized", "n_step": 2}),
        ("tqc", "jax", Guess("image in a dict", BOX), {"use_sde": True, "log_std_init": -1}),
        ("ppo", "gymnasium", Guess("nested", BOX), {"use_sde": True, "sde_sample_freq": 2}),
        ("crossq", "jax", Guess(actions=BOX), {"use_sde": True, "log_std_init": -2}),
        ("a2c", "jax", Guess(actions=BOX), {"use_sde": True, "log_std_init": -1}),
    ],
)
@pytest.mark.slow
def test_other_replay_and_exploration(algorithm, form, puzzle, fields):
    floor = 0.8 if puzzle.actions is BOX else 0.999
    assert min(solve(algorithm, form, puzzle, 2400, **fields)) > floor


@pytest.mark.parametrize("form", COLLECTORS)
@pytest.mark.slow
def test_memory_recalls_a_cue_after_ten_steps(form):
    fields = {"n_steps": 40, "n_minibatches": 2, "gamma": 0.99, "memory_size": 16}
    scores = solve("ppo", form, Recall(), 8000, recurrent=True, **fields)
    assert np.multiply(scores, 11) == pytest.approx(1)


def test_without_memory_the_cue_is_lost():
    algo = small("ppo", **QUICK["ppo"] | {"n_steps": 40, "gamma": 0.99})
    env = PUZZLE_FORMS["jax"](Recall())
    rows = fit(env, algo, total_timesteps=24_000, num_envs=4, eval_episodes=1000)[2]
    assert column(rows, "eval_return")[-1] == pytest.approx(0.5, abs=0.05)

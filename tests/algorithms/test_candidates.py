"""One network that scores every action's row."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from runs import train
from toys import small
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy


class Shortest(gymnasium.Env):
    """The best of 12 rows has the most of the feature that the context names."""

    action_space = Discrete(12)
    observation_space = Dict(rows=Box(0, 5, (12, 2)), feature=Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = self.np_random.uniform(0, 5, (12, 2)).astype(np.float32)
        self.obs = {"rows": rows, "feature": int(self.np_random.integers(2))}
        return self.obs, {}

    def action_masks(self):
        return np.arange(12) < 11

    def step(self, action):
        column = self.obs["rows"][:11, self.obs["feature"]]
        return self.obs, column[action] - column.max(), True, False, {}


@pytest.mark.parametrize("algorithm", ["ppo", pytest.param("qrdqn", marks=pytest.mark.slow)])
def test_it_learns_quickly_and_no_order_matters(algorithm):
    algo = small(algorithm, score_candidates=True, normalize_obs=True, hidden_sizes=(16,), lr=0.01)
    result = train(Shortest, algo, total_timesteps=2400, eval_episodes=50)
    assert result.evaluation.mean_return > -0.3  # A random choice loses 2.1.
    obs, order = Shortest().reset(seed=0)[0], np.random.default_rng(0).permutation(12)
    scores = result.policy.probabilities if algorithm == "ppo" else result.policy.q_values
    moved, allowed = obs | {"rows": obs["rows"][order]}, np.ones(12, bool)
    np.testing.assert_allclose(scores(moved, allowed), scores(obs, allowed)[order], atol=1e-5)
    assert result.policy.value(moved, allowed) == pytest.approx(
        result.policy.value(obs, allowed), abs=1e-5
    )
    pytest.importorskip("onnxruntime")
    export_policy(result.policy, "scorer.onnx")  # It checks the file against the policy.


@pytest.mark.slow
def test_a_clone_scores_candidates_too():
    rng = np.random.default_rng(0)
    rows, feature = rng.uniform(0, 5, (999, 12, 2)), rng.integers(2, size=999)
    actions = rows[np.arange(999), :, feature].argmax(axis=1)
    np.savez(
        "best.npz", **{"observations.rows": rows, "observations.feature": feature}, actions=actions
    )
    algo = small("bc", score_candidates=True, hidden_sizes=(16,), lr=0.02)
    result = train(Shortest, algo, total_timesteps=20_000, dataset="best.npz", eval_episodes=50)
    assert result.evaluation.mean_return > -0.2


def test_mistakes_are_named(capsys):
    with pytest.raises(UsageError, match=r"combined with algo\.dueling"):
        train(Shortest, small("dqn", score_candidates=True, dueling=True))
    with pytest.raises(UsageError, match=r"combined with runner\.frame_stack"):
        train(Shortest, small("dqn", score_candidates=True), frame_stack=12)
    assert main(["train", "cartpole_ppo", "--algo.score_candidates"]) == 2
    assert "an array of shape (2, features)" in capsys.readouterr().err.splitlines()[-1]

"""Policies that were trained under masks, and are then given none."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import vibe_rl
from policies import random_policy
from puzzles import Guess, GymPuzzle, JaxPuzzle
from runs import fit, leaf_bytes, runner, train
from toys import small
from vibe_rl import sb3
from vibe_rl.export.torch_file import state_dict
from vibe_rl.policy.policy import parts_of
from vibe_rl.runner.plan import planned

DOORS = np.arange(4)
REPLAY = {"learning_rate": 3e-3, "buffer_size": 500, "train_freq": 1}
MODELS = {
    "DQN": REPLAY,
    "QRDQN": REPLAY | {"policy_kwargs": {"n_quantiles": 4}},
    "PPO": {"n_steps": 128, "learning_rate": 3e-3},
    "A2C": {},
}


class Doors(gymnasium.Env):
    """Only the door that is shown is open. It costs 5, so untrained outputs look better."""

    observation_space, action_space = Discrete(4), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = int(self.np_random.integers(4))
        return self.door, {"action_mask": self.door == DOORS}

    def step(self, action):
        assert action == self.door, "a forbidden action"
        return self.door, -5.0, True, False, {"action_mask": self.door == DOORS}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "DQN" else pytest.mark.slow) for x in MODELS]
)
def test_a_script_that_knows_no_masks_predicts_allowed_actions(name, caplog):
    kind = getattr(sb3, name)
    kind("MlpPolicy", Doors(), seed=0, **MODELS[name]).learn(384).save("model")
    model = kind.load("model")
    for deterministic in (True, False):
        doors = np.tile(DOORS, 20)
        assert (model.predict(doors, deterministic=deterministic)[0] == doors).all()
    assert "guesses one from the observation" in caplog.text
    assert model.predict(0, action_masks=[0, 0, 1, 0])[0] == 2
    if name == "DQN":
        assert (model.policy.q_values(DOORS).argmax(axis=1) == DOORS).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "observation", "actions"),
    [("dqn", "vector", Discrete(3)), ("a2c", "nested", MultiDiscrete([3, 2]))],
)
def test_the_network_learns_what_it_would_have(algorithm, observation, actions):
    env = JaxPuzzle(Guess(observation, actions, masks="method"))
    plain, guessing = (fit(env, small(algorithm, learn_masks=x))[1].policy for x in (False, True))
    assert plain.mask_model is None and guessing.mask_model is not None
    assert leaf_bytes(plain.network) == leaf_bytes(guessing.network)


@pytest.mark.slow
def test_a_model_goes_on_in_a_native_run_and_on_an_environment_without_masks(caplog):
    options = {"policy_kwargs": {"net_arch": [8]}}
    sb3.A2C("MlpPolicy", GymPuzzle(Guess(masks="info")), **options).save("model")
    algo = small("a2c", hidden_sizes=(8,))
    result = train(JaxPuzzle(Guess(masks="method")), algo, init_from="model.zip")
    assert parts_of(vibe_rl.load_policy(result.run_dir)).weights.mask_model is None
    assert sb3.A2C.load("model", GymPuzzle(Guess())).learn(5).num_timesteps == 5
    assert "Training had action masks, but env gives none" in caplog.text


def test_nothing_is_guessed_where_the_mask_is_at_hand():
    seen = Dict(clue=Box(-1, 1), action_mask=MultiBinary(3))
    observing = random_policy("ppo", seen, Discrete(3), masked=True, learn_masks=True)
    maskable = sb3.MaskablePPO("MlpPolicy", Doors(), policy_kwargs={"net_arch": []}).policy
    assert parts_of(observing).weights.mask_model is parts_of(maskable).weights.mask_model is None


def test_an_export_or_an_evaluation_that_drops_the_masks_says_so(caplog):
    state_dict(random_policy("dqn", Box(-1, 1), Discrete(3), masked=True))
    assert "a PyTorch file cannot apply" in caplog.text
    masked, plain = JaxPuzzle(Guess(masks="method")), JaxPuzzle(Guess())
    with planned(masked, small("dqn"), runner(), eval_env=plain):
        assert "but eval_env gives none" in caplog.text

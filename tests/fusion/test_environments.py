"""The Gymnasium environments, and the models and callbacks that scripts put around them."""

import argparse
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from vibe_rl import fusion
from vibe_rl.errors import UsageError
from vibe_rl.fusion import (
    BlockingRateCallback,
    EpisodicRewardCallback,
    LearnRateEntCallback,
    SimEnv,
    UnifiedSimEnv,
    create_environment,
    load_config,
)
from vibe_rl.sb3 import PPO, BaseCallback, DummyVecEnv, Monitor, TensorboardCallback

pytestmark = pytest.mark.filterwarnings("ignore:SimEnv is deprecated")


def episode(env):
    steps = [env.reset(seed=3)]
    while len(steps) == 1 or not steps[-1][3]:
        mask = env.action_masks()
        assert mask.tolist() == steps[-1][-1]["action_mask"].tolist()
        steps.append(env.step(1))
        assert (steps[-1][1], steps[-1][4]["blocked"]) == ((1, False) if mask[1] else (-10, True))
    return steps


def test_every_public_name_loads():
    assert all(getattr(fusion, name) for name in dir(fusion))


def test_both_environments_are_one_simulator(ini):
    sim_dict, callback = load_config(ini()), BaseCallback()
    unified = UnifiedSimEnv(sim_dict)
    check_env(unified, skip_render_check=True)
    steps = episode(unified)
    assert len(steps) == 17
    assert {step[1] for step in steps[1:]} == {1, -10}
    with pytest.raises(gymnasium.error.ResetNeeded):
        unified.step(0)
    for source in ({"s1": sim_dict}, dict(sim_dict), "config.ini"):
        with pytest.warns(DeprecationWarning, match="UnifiedSimEnv") as caught:
            legacy = SimEnv(custom_callback=callback, sim_dict=source)
        assert caught[0].filename == __file__
        assert legacy.callback is callback
        assert data_equivalence(tuple(episode(legacy)), tuple(steps))


def test_an_argument_of_the_wrong_kind_is_named(ini):
    with pytest.raises(UsageError, match=r"SimEnv\(sim_dict="):
        SimEnv(ini())
    with pytest.raises(UsageError, match=r"vars\(args\)"):
        create_environment(ini(), argparse.Namespace(k_paths=3))


def test_each_observation_space_has_its_keys(ini):
    spaces = [UnifiedSimEnv(ini(obs_space=f"obs_{n}")).observation_space for n in range(1, 9)]
    assert [len(space) for space in spaces] == [2, 3, 3, 4, 6, 7, 8, 9]
    assert set(spaces[2]) == {"source", "destination", "holding_time"}
    assert set(spaces[7]) - set(spaces[6]) == {"is_feasible"}


@pytest.mark.parametrize(
    ("flag", "variable", "key", "kind"),
    [
        (None, None, None, SimEnv),
        (None, None, "True", UnifiedSimEnv),
        (None, "0", "True", SimEnv),
        (None, "yes", "False", UnifiedSimEnv),
        ("--use-unified-env", "0", "False", UnifiedSimEnv),
        ("--no-use-unified-env", "1", "True", SimEnv),
    ],
)
def test_the_flag_beats_the_variable_which_beats_the_file(
    ini, monkeypatch, flag, variable, key, kind
):
    monkeypatch.setattr(sys, "argv", ["train.py", *filter(None, [flag])])
    monkeypatch.setenv("USE_UNIFIED_ENV", variable or "")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        env, sim_dict, callbacks = create_environment(
            ini(**{"use_unified_env": key} if key else {})
        )
    assert type(env) is kind
    assert [warning.filename for warning in caught] == [__file__] * (kind is SimEnv)
    assert sim_dict["s1"]["k_paths"] == env.action_space.n == 2
    assert list(map(type, callbacks.callbacks)) == [EpisodicRewardCallback, LearnRateEntCallback]


class Watching(BaseCallback):
    def _on_training_start(self):
        self.rates, self.wasted = [], 0

    def _on_rollout_start(self):
        self.rates.append(self.logger.name_to_value.get("train/learning_rate"))

    def _on_step(self):
        self.wasted += self.locals["infos"][0]["blocked"] and self.fitted
        self.fitted = self.training_env.env_method("action_masks")[0].any()

    fitted = True


def test_a_script_trains_saves_loads_and_goes_on(ini):
    rates = {"alpha_start": 0.04, "alpha_end": 0, "epsilon_start": 0.8, "decay_rate": 0.5}
    sim_dict = load_config(ini(**rates))
    env = Monitor(SimEnv(sim_dict=sim_dict))
    rewards, blocking, watching = EpisodicRewardCallback(), BlockingRateCallback(), Watching()
    callbacks = [rewards, LearnRateEntCallback(), blocking, watching, TensorboardCallback()]
    arguments = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {"net_arch": [6]}}
    model = PPO("MultiInputPolicy", env, seed=0, tensorboard_log="board", **arguments)
    model.learn(48, callback=callbacks)
    assert rewards.episode_rewards.tolist() == env.get_episode_rewards()
    assert rewards.episode_rewards == pytest.approx(
        16 * (1 - 11 * np.array(blocking.blocking_rates))
    )
    assert 0 < blocking.blocking_rate == np.mean(blocking.blocking_rates)
    assert watching.wasted == 0  # The masks apply, with no wrapper.
    assert watching.rates[1:] == pytest.approx([0.03, 0.02])
    assert (model.learning_rate, model.ent_coef) == pytest.approx((0.01, 0.1))
    events = b"".join(path.read_bytes() for path in Path("board").rglob("events*"))
    assert b"info/blocking" in events
    assert b"rollout/blocking_rate" in events

    model.save("path/to/model")
    obs, _ = env.reset(seed=1)
    loaded = PPO.load("path/to/model", env=SimEnv(sim_dict=sim_dict))
    assert loaded.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]
    loaded = PPO.load("path/to/model")
    loaded.set_env(DummyVecEnv([lambda: SimEnv(sim_dict=sim_dict)]))
    loaded.learn(16, callback=LearnRateEntCallback(), reset_num_timesteps=False)
    assert (loaded.num_timesteps, loaded.learning_rate) == (64, 0)
    with pytest.raises(UsageError, match="differ in the keys 'holding_time', 'request_bandwidth'"):
        PPO.load("path/to/model", env=UnifiedSimEnv(sim_dict | {"obs_space": "obs_2"}))

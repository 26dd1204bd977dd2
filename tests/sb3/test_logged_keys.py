"""The models log under Stable-Baselines3's keys, with its meanings, and as often."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

from sb3_scripts import NET, REPLAY, SMALL, Clock
from vibe_rl.sb3 import A2C, DQN, PPO, SAC
from vibe_rl.sb3.common.logger import configure

TIME = {"time/fps", "time/time_elapsed", "time/total_timesteps"}
COMMON = TIME | {"rollout/ep_len_mean", "rollout/ep_rew_mean"}
BOX = Box(-1.0, 1.0, (1,))


def rows(model, steps, **options):
    model.set_logger(configure("log", ["json"]))
    model.learn(steps, **options)
    return list(map(json.loads, Path("log/progress.json").read_text().splitlines()))


def train(*names):
    return {f"train/{name}" for name in ("learning_rate", "n_updates", *names)}


def test_ppo_counts_epochs_and_logs_its_schedules():
    model = PPO("MlpPolicy", Clock(), clip_range=lambda remaining: remaining, **SMALL)
    found = rows(model, 64)
    losses = "loss", "value_loss", "entropy_loss", "policy_gradient_loss"
    others = "approx_kl", "clip_fraction", "clip_range", "explained_variance"
    assert set(found[-1]) == COMMON | {"time/iterations"} | train(*losses, *others)
    assert [row["train/n_updates"] for row in found[1:]] == [2, 4, 6]
    assert [row["train/clip_range"] for row in found[1:]] == [0.75, 0.5, 0.25]


def test_explained_variance_is_that_of_the_critic_before_the_update():
    model = PPO("MlpPolicy", Clock(), gamma=0.0, **SMALL)
    values = model.policy.value((np.arange(16) % 5)[:, None])
    returns = np.arange(1, 17)
    expected = 1 - np.var(returns - values) / np.var(returns)
    assert rows(model, 32)[1]["train/explained_variance"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_ppo_counts_the_epoch_that_target_kl_ends():
    model = PPO("MlpPolicy", Clock(), 0.1, 16, 4, 5, target_kl=1e-9, clip_range_vf=0.5, **NET)
    row = rows(model, 48)[-1]
    assert (row["train/n_updates"], row["train/clip_range_vf"]) == (2, 0.5)


@pytest.mark.slow
def test_a2c_logs_every_hundredth_rollout_with_its_deviation():
    options = {"net_arch": [8], "log_std_init": -1.0}
    found = rows(A2C("MlpPolicy", Clock(actions=BOX), 0.0, policy_kwargs=options), 1000)
    assert [(x["time/iterations"], x["train/n_updates"]) for x in found] == [(100, 99), (200, 199)]
    names = "value_loss", "entropy_loss", "policy_loss", "explained_variance", "std"
    assert set(found[0]) == COMMON | {"time/iterations"} | train(*names)
    assert found[0]["train/std"] == pytest.approx(math.exp(-1))


def test_dqn_logs_its_schedule_from_the_start_and_counts_episodes_across_calls():
    model = DQN("MlpPolicy", Clock(), exploration_fraction=1.0, exploration_final_eps=0.0, **REPLAY)
    found = rows(model, 40, log_interval=2)
    assert [row["rollout/exploration_rate"] for row in found] == [0.75, 0.5, 0.25, 0]
    assert set(found[-1]) == COMMON | {"time/episodes", "rollout/exploration_rate"} | train("loss")
    assert [row["time/episodes"] for row in rows(model, 20, reset_num_timesteps=False)] == [12]


@pytest.mark.slow
def test_sac_logs_the_temperature_that_it_used_and_its_loss():
    model = SAC("MlpPolicy", Clock(actions=BOX), 0.0, ent_coef="auto_0.5", **REPLAY)
    row = rows(model, 20)[0]
    names = "actor_loss", "critic_loss", "ent_coef", "ent_coef_loss"
    assert set(row) == COMMON | {"time/episodes"} | train(*names)
    assert row["train/ent_coef"] == pytest.approx(0.5)
    # It is log(alpha) (entropy - target). The target is -1, and no entropy exceeds log(2).
    assert 0 < row["train/ent_coef_loss"] / math.log(0.5) < 1 + math.log(2) + 0.5

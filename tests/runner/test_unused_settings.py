"""A setting that a run will not read is named, and one that it will read is not."""

import logging
import re

import pytest

from vibe_rl.configs import PRESETS, cli
from vibe_rl.env import make
from vibe_rl.env.registry import registered_ids
from vibe_rl.runner.plan import planned
from vibe_rl.sb3 import A2C, DQN, SAC
from vibe_rl.sb3.common.env_util import make_vec_env
from vibe_rl.sb3.common.vec_env import VecNormalize


@pytest.fixture
def named(caplog):
    """The settings that planning a config says have no effect."""

    def plan(config, level=logging.WARNING, saving=True):
        caplog.clear()
        env = make(config.env_id, **config.env_kwargs)
        with (
            caplog.at_level(level, "vibe_rl"),
            planned(env, config.algo, config.runner, saving=saving),
        ):
            pass
        lines = (line.partition(" no effect") for line in caplog.messages)
        return {name for head, found, _ in lines if found for name in re.findall(r"\.(\w+)", head)}

    return plan


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (
            "cartpole_ppo --runner.buffer_size 99 --runner.warmup_steps 9",
            "buffer_size warmup_steps",
        ),
        ("cartpole_dqn --runner.buffer_size 999 --runner.warmup_steps 9", ""),
        (
            "gridworld_q_learning --runner.warmup_steps 9 --runner.subprocess_envs "
            "--runner.wandb_project a --runner.keep_period 1e9",
            "warmup_steps subprocess_envs wandb_project keep_period",
        ),
        ("cartpole_ppo --algo.no-normalize_reward --algo.normalize_gamma 0.99", "normalize_gamma"),
        (
            "pendulum_sac --algo.priority_alpha 1 --algo.goal_strategy final --algo.log_std_init 0 "
            "--algo.sde_sample_freq 4 --algo.action_noise_std 1",
            "priority_alpha goal_strategy log_std_init sde_sample_freq action_noise_std",
        ),
        ("pendulum_sac --algo.replay prioritized --algo.priority_beta 1", ""),
        ("pendulum_sac --algo.use_sde --algo.sde_sample_freq 4 --algo.log_std_init 0", ""),
        ("pendulum_ppo --algo.use_sde --algo.sde_sample_freq 999", "sde_sample_freq"),
        ("ddpg --env-id Pendulum-v1 --algo.target_noise_clip 1", "target_noise_clip"),
        ("pqn --env-id CartPole-v1 --runner.buffer_size 99", "buffer_size"),
        ("q_learning --env-id FrozenLake-v1 --algo.bins 3", "bins"),
        (
            "cartpole_a2c --algo.memory_size 8 --algo.sequence_length 4 --algo.log_std_init -1 "
            "--algo.cnn_channels 4 --algo.cnn_features 8 --algo.n_steps 1",
            "memory_size sequence_length log_std_init cnn_channels cnn_features gae_lambda",
        ),
        ("cartpole_ppo --algo.recurrent --algo.memory_size 8 --algo.sequence_length 4", ""),
        (
            "cartpole_ppo --algo.recurrent --algo.sequence_length 99 --algo.n_minibatches 9",
            "sequence_length n_minibatches",
        ),
        (
            "pixelgridworld_ppo --algo.cnn_channels none --algo.hidden_sizes none "
            "--algo.activation relu --algo.shared_backbone",
            "cnn_features activation shared_backbone",
        ),
        (
            "pendulum_sac --algo.no-autotune_alpha --algo.alpha_lr 0.1 --algo.target_entropy 1",
            "alpha_lr target_entropy",
        ),
    ],
)
def test_what_a_run_will_not_read_is_named(named, words, unused):
    assert named(cli(words.split())) == set(unused.split())


def test_a_call_that_saves_nothing_names_the_settings_of_checkpoints(named):
    config = cli(["gridworld_q_learning", "--runner.max_checkpoints", "2"])
    assert named(config, saving=False) == {"checkpoint_interval", "max_checkpoints"}


def test_what_a_general_preset_chose_is_told_without_a_warning(named):
    config = cli(["a2c", "--env-id", "FrozenLake-v1"])
    assert (named(config), named(config, logging.INFO)) == (set(), {"normalize_obs"})


def test_a_model_of_stable_baselines3_is_not_told_of_what_it_never_set(caplog):
    DQN("MlpPolicy", "CartPole-v1", exploration_initial_eps=0.5, buffer_size=100)
    SAC("MlpPolicy", "Pendulum-v1", ent_coef=0.1, learning_rate=1e-3, buffer_size=300)
    A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"), norm_reward=False, gamma=0.9))
    assert caplog.messages == []


def test_what_other_conventions_imply_is_not_named(named):
    words = ["cartpole_ppo", "--algo.no-rescale_actions"]
    assert named(cli(words), logging.INFO) == {"rescale_actions"}
    assert named(cli([*words, "--algo.conventions", "cleanrl"]), logging.INFO) == set()


@pytest.mark.slow
def test_no_preset_has_a_setting_without_effect(named):
    for name, (_, config) in PRESETS.items():
        if config.env_id in registered_ids():
            assert named(config, logging.INFO) == set(), name

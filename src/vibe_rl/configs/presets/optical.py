"""Presets for the optical networks. `benchmarks/optical.py` scores them."""

import dataclasses
from typing import Any

from vibe_rl.algorithms import (
    A2CConfig,
    DQNConfig,
    EpsilonGreedyBanditConfig,
    PPOConfig,
    QLearningConfig,
)
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.train_config import TrainConfig

_PPO = PPOConfig(
    num_envs=32,
    n_steps=128,
    n_epochs=2,
    lr=1e-3,
    lr_schedule="linear",
    ent_coef=0.003,
    normalize_obs=True,
    normalize_reward=True,
)
# A choice tells over a holding time, which is some hundreds of requests.
_SCORING = dataclasses.replace(
    _PPO,
    score_candidates=True,
    hidden_sizes=(8,),
    critic_sizes=(32, 32),
    n_steps=256,
    n_epochs=1,
    n_minibatches=8,
    lr=1e-2,
    gamma=0.995,
    gae_lambda=0.98,
    ent_coef=0.01,
)
# Many slots are nearly as good as each other, and the difference shows late. So this one has few
# weights, no entropy bonus and a longer horizon.
_LINEAR = dataclasses.replace(
    _SCORING, hidden_sizes=(), lr=3e-2, ent_coef=0.0, n_steps=512, gamma=0.997, gae_lambda=0.99
)
_FIFTY = {"k_paths": 50, "path_order": "hops"}
# Under the mask every choice is served, so a short-sighted learner needs a price on spectrum.
_PRICED = {"spectrum_cost": 0.02}
_TABLE: dict[str, Any] = {
    "obs_keys": ("source", "destination", "action_mask"),
    "max_table_size": 100_000,  # So that both nodes are read as one-hot.
    "epsilon_decay_steps": 500_000,
    "epsilon_end": 0.02,
}

OPTICAL: dict[str, tuple[str, TrainConfig]] = {
    "nsfnet_ppo": (
        "PPO routes NSFNET better than the heuristics",
        TrainConfig("Optical-NSFNET-v0", _PPO, runner_for(20_000_000)),
    ),
    "nsfnet_path": (
        "PPO scores the first eight of 50 paths that have room",
        TrainConfig(
            "Optical-NSFNET-v0", _SCORING, runner_for(12_000_000), _FIFTY | {"offered_paths": 8}
        ),
    ),
    "nsfnet_path_slot": (
        "PPO chooses the slots on those paths too",
        TrainConfig(
            "Optical-NSFNET-v0", _LINEAR, runner_for(5_000_000), _FIFTY | {"action": "path_slot"}
        ),
    ),
    "nsfnet_dqn": (
        "DQN on NSFNET",
        TrainConfig(
            "Optical-NSFNET-v0",
            DQNConfig(
                obs_keys=("paths", "action_mask"),
                hidden_sizes=(64, 64),
                lr_schedule="linear",
                gamma=0.9,
                dueling=True,
                batch_size=128,
                train_freq=32,
                target_update_freq=4_000,
                epsilon_decay_steps=200_000,
                normalize_obs=True,
            ),
            runner_for(1_000_000, num_envs=16),
            _PRICED,
        ),
    ),
    "nsfnet_q_learning": (
        "A table over node pairs on NSFNET",
        TrainConfig(
            "Optical-NSFNET-v0",
            QLearningConfig(**_TABLE, gamma=0.1, lr=0.03, lr_schedule="linear", initial_value=0.85),
            runner_for(1_000_000, num_envs=16),
            _PRICED,
        ),
    ),
    "nsfnet_bandit": (
        "A bandit for each node pair on NSFNET",
        TrainConfig(
            "Optical-NSFNET-v0",
            EpsilonGreedyBanditConfig(**_TABLE),
            runner_for(1_000_000, num_envs=16),
            _PRICED,
        ),
    ),
    "cost239_ppo": (
        "PPO on COST239",
        TrainConfig("Optical-COST239-v0", _PPO, runner_for(5_000_000)),
    ),
    "cost266_a2c": (
        "A2C on COST266, under a load that rises",
        TrainConfig(
            "Optical-COST266-v0",
            A2CConfig(
                num_envs=16,
                n_steps=64,
                lr=1e-3,
                lr_schedule="linear",
                gae_lambda=0.95,
                ent_coef=0.003,
                normalize_obs=True,
                normalize_reward=True,
            ),
            runner_for(4_000_000),
            {"start_load": 150},
        ),
    ),
}

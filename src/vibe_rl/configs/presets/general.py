"""One preset for each algorithm, for environments that nobody has tuned it on."""

from typing import Any

from vibe_rl.algorithms import (
    A2CConfig,
    BCConfig,
    CrossQConfig,
    DDPGConfig,
    DQNConfig,
    EpsilonGreedyBanditConfig,
    PPOConfig,
    PQNConfig,
    QLearningConfig,
    QRDQNConfig,
    SACConfig,
    TD3Config,
    TQCConfig,
    UCBBanditConfig,
)
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.runner.config import RunnerConfig


def runner_for(budget: int, **fields: Any) -> RunnerConfig:
    """A hundred log points, ten evaluations and five checkpoints."""
    return RunnerConfig(
        total_timesteps=budget,
        log_interval=max(budget // 100, 1),
        eval_every=budget // 10,
        checkpoint_interval=budget // 5,
        **fields,
    )


_DEEP_Q: dict[str, Any] = {
    "lr_schedule": "linear",
    "batch_size": 128,
    "train_freq": 4,
    "gradient_steps": 2,
    "target_update_freq": 250,
    "epsilon_end": 0.05,
    "epsilon_decay_steps": 20_000,
    "normalize_obs": True,
}

_CONTINUOUS: dict[str, Any] = {
    "hidden_sizes": (128, 128),
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "train_freq": 4,
    "gradient_steps": 4,
    "normalize_obs": True,
}
_CONTINUOUS_RUNNER = runner_for(50_000, num_envs=4, buffer_size=300_000)

GENERAL: dict[str, tuple[str, TrainConfig]] = {
    "ppo": (
        "PPO for any environment; give --env-id",
        TrainConfig(
            algo=PPOConfig(
                num_envs=8,
                n_steps=256,
                n_minibatches=16,
                n_epochs=10,
                lr=1e-3,
                lr_schedule="linear",
                gae_lambda=0.9,
                ent_coef=0.003,
                normalize_obs=True,
                normalize_reward=True,
            ),
            runner=runner_for(500_000),
        ),
    ),
    "a2c": (
        "A2C for any environment; give --env-id",
        TrainConfig(
            algo=A2CConfig(
                num_envs=8,
                n_steps=8,
                lr=1e-3,
                lr_schedule="linear",
                gae_lambda=0.95,
                ent_coef=0.003,
                normalize_obs=True,
                normalize_reward=True,
            ),
            runner=runner_for(500_000),
        ),
    ),
    "dqn": (
        "DQN for Discrete actions; give --env-id",
        TrainConfig(algo=DQNConfig(**_DEEP_Q, n_step=3), runner=runner_for(100_000, num_envs=4)),
    ),
    "qrdqn": (
        "QR-DQN for Discrete actions; give --env-id",
        TrainConfig(
            algo=QRDQNConfig(
                **_DEEP_Q,
                n_step=5,
                hidden_sizes=(64, 64),
                lr=2e-3,
                dueling=True,
                huber_delta=10.0,
                n_quantiles=16,
            ),
            runner=runner_for(100_000, num_envs=4),
        ),
    ),
    "pqn": (
        "PQN for Discrete actions and cheap steps; give --env-id",
        TrainConfig(
            algo=PQNConfig(num_envs=32, lr=1e-3, lr_schedule="linear", normalize_obs=True),
            runner=runner_for(500_000),
        ),
    ),
    "sac": (
        "SAC for bounded Box actions; give --env-id",
        TrainConfig(algo=SACConfig(**_CONTINUOUS, alpha_lr=1e-3), runner=_CONTINUOUS_RUNNER),
    ),
    "tqc": (
        "TQC for bounded Box actions; give --env-id",
        TrainConfig(algo=TQCConfig(**_CONTINUOUS, alpha_lr=1e-3), runner=_CONTINUOUS_RUNNER),
    ),
    "crossq": (
        "CrossQ for bounded Box actions; give --env-id",
        TrainConfig(algo=CrossQConfig(**_CONTINUOUS), runner=_CONTINUOUS_RUNNER),
    ),
    "td3": (
        "TD3 for bounded Box actions; give --env-id",
        TrainConfig(algo=TD3Config(**_CONTINUOUS), runner=_CONTINUOUS_RUNNER),
    ),
    "ddpg": (
        "DDPG for bounded Box actions; give --env-id",
        TrainConfig(algo=DDPGConfig(**_CONTINUOUS), runner=_CONTINUOUS_RUNNER),
    ),
    "bc": (
        "Imitates logged steps; give --env-id and --runner.dataset",
        TrainConfig(
            algo=BCConfig(lr=3e-3, lr_schedule="linear", normalize_obs=True),
            runner=runner_for(2_048_000),
        ),
    ),
    "q_learning": (
        "A table of values, for few states and Discrete actions; give --env-id",
        TrainConfig(
            algo=QLearningConfig(lr=0.3, lr_schedule="linear", epsilon_decay_steps=100_000),
            runner=runner_for(200_000, num_envs=8),
        ),
    ),
    "epsilon_greedy_bandit": (
        "Best immediate reward in each context, by random trials; give --env-id",
        TrainConfig(
            algo=EpsilonGreedyBanditConfig(epsilon_decay_steps=20_000),
            runner=runner_for(100_000, num_envs=4),
        ),
    ),
    "ucb_bandit": (
        "Best immediate reward in each context, by confidence bounds; give --env-id",
        TrainConfig(algo=UCBBanditConfig(), runner=runner_for(100_000, num_envs=4)),
    ),
}

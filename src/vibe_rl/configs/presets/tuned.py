"""Presets that are tuned for one environment. `benchmarks/learning.py` scores them."""

from typing import Any

from vibe_rl.algorithms import (
    A2CConfig,
    DQNConfig,
    PPOConfig,
    QLearningConfig,
    QRDQNConfig,
    SACConfig,
)
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.train_config import TrainConfig

_CARTPOLE_Q: dict[str, Any] = {
    "hidden_sizes": (64, 64),
    "lr": 2e-3,
    "lr_schedule": "linear",
    "gamma": 0.997,
    "n_step": 5,
    "batch_size": 128,
    "train_freq": 256,
    "gradient_steps": 128,
    "target_update_freq": 256,
    "epsilon_end": 0.04,
}
_NORMALISED: dict[str, Any] = {
    "n_steps": 256,
    "lr_schedule": "linear",
    "normalize_obs": True,
    "normalize_reward": True,
}

TUNED: dict[str, tuple[str, TrainConfig]] = {
    "cartpole_ppo": (
        "PPO balances CartPole in seconds",
        TrainConfig(
            "CartPole-v1",
            PPOConfig(
                num_envs=8,
                n_steps=32,
                n_minibatches=1,
                n_epochs=10,
                lr=3e-3,
                lr_schedule="linear",
                clip_schedule="linear",
                gamma=0.98,
                gae_lambda=0.8,
                ent_coef=0.0,
            ),
            runner_for(100_000),
        ),
    ),
    "cartpole_a2c": (
        "A2C on CartPole",
        TrainConfig(
            "CartPole-v1",
            A2CConfig(
                num_envs=8,
                n_steps=8,
                lr=1e-3,
                lr_schedule="linear",
                gae_lambda=0.95,
                ent_coef=0.003,
                normalize_obs=True,
                normalize_reward=True,
            ),
            runner_for(500_000),
        ),
    ),
    "cartpole_dqn": (
        "DQN on CartPole",
        TrainConfig(
            "CartPole-v1",
            DQNConfig(**_CARTPOLE_Q, huber_delta=None, epsilon_decay_steps=16_000),
            runner_for(100_000),
        ),
    ),
    "cartpole_qrdqn": (
        "QR-DQN on CartPole",
        TrainConfig(
            "CartPole-v1",
            QRDQNConfig(**_CARTPOLE_Q, n_quantiles=10, epsilon_decay_steps=16_000),
            runner_for(100_000),
        ),
    ),
    "pendulum_ppo": (
        "PPO swings the pendulum up",
        TrainConfig(
            "Pendulum-v1",
            PPOConfig(
                activation="relu",
                num_envs=10,
                n_steps=200,
                n_minibatches=16,
                n_epochs=10,
                lr=2e-3,
                lr_schedule="linear",
                gamma=0.95,
                log_std_init=-0.5,
                normalize_reward=True,
            ),
            runner_for(100_000),
        ),
    ),
    "pendulum_sac": (
        "SAC swings the pendulum up",
        TrainConfig(
            "Pendulum-v1",
            SACConfig(hidden_sizes=(64, 64), actor_lr=1e-3, critic_lr=1e-3, alpha_lr=1e-3),
            runner_for(20_000),
        ),
    ),
    "mountaincarcontinuous_sac": (
        "SAC with gSDE drives up the hill",
        TrainConfig(
            "MountainCarContinuous-v0",
            SACConfig(
                hidden_sizes=(64, 64),
                gamma=0.9999,
                tau=0.01,
                batch_size=512,
                train_freq=32,
                gradient_steps=32,
                autotune_alpha=False,
                init_alpha=0.1,
                use_sde=True,
                log_std_init=-3.67,
            ),
            runner_for(50_000, buffer_size=50_000, warmup_steps=0),
        ),
    ),
    "bitflip_dqn": (
        "DQN with hindsight replay matches 15 bits",
        TrainConfig(
            "BitFlip-v0",
            DQNConfig(
                obs_keys=("achieved_goal", "desired_goal"),
                hidden_sizes=(256,),
                replay="hindsight",
                gamma=0.9,
                lr_schedule="linear",
                batch_size=128,
                train_freq=4,
                target_update_freq=500,
                epsilon_end=0.1,
                epsilon_decay_steps=20_000,
            ),
            runner_for(100_000, num_envs=4),
        ),
    ),
    "acrobot_ppo": (
        "PPO swings two links above the bar",
        TrainConfig(
            "Acrobot-v1",
            PPOConfig(
                **_NORMALISED, num_envs=16, n_minibatches=16, lr=1e-3, gae_lambda=0.94, ent_coef=0.0
            ),
            runner_for(1_000_000),
        ),
    ),
    "mountaincar_dqn": (
        "DQN rocks the car out of the valley",
        TrainConfig(
            "MountainCar-v0",
            DQNConfig(
                hidden_sizes=(64, 64),
                lr=2e-3,
                lr_schedule="linear",
                n_step=5,
                batch_size=128,
                train_freq=16,
                gradient_steps=8,
                target_update_freq=600,
                epsilon_end=0.05,
                epsilon_decay_steps=24_000,
                normalize_obs=True,
            ),
            runner_for(120_000),
        ),
    ),
    "gridworld_dqn": (
        "DQN finds the shortest path across a 5x5 grid",
        TrainConfig(
            "GridWorld-v0",
            DQNConfig(
                hidden_sizes=(64, 64),
                gamma=0.95,
                target_update_freq=250,
                epsilon_end=0.05,
                epsilon_decay_steps=10_000,
            ),
            runner_for(20_000),
        ),
    ),
    "gridworld_q_learning": (
        "A table finds the same path",
        TrainConfig(
            "GridWorld-v0",
            QLearningConfig(bins=5, lr=0.3, gamma=0.95, epsilon_decay_steps=10_000),
            runner_for(20_000, num_envs=8),
        ),
    ),
    "pixelgridworld_ppo": (
        "PPO with a CNN finds it from the picture",
        TrainConfig(
            "PixelGridWorld-v0",
            PPOConfig(
                cnn_channels=(16, 16),
                cnn_features=64,
                num_envs=8,
                n_steps=32,
                n_minibatches=2,
                lr=1e-3,
                lr_schedule="linear",
                gamma=0.9,
                normalize_reward=True,
            ),
            runner_for(20_000),
        ),
    ),
    "lunarlander_ppo": (
        "PPO lands on the moon; needs gymnasium[box2d]",
        TrainConfig(
            "LunarLander-v3",
            PPOConfig(
                **_NORMALISED, num_envs=16, n_minibatches=16, lr=1e-3, gamma=0.999, gae_lambda=0.98
            ),
            runner_for(600_000),
        ),
    ),
    "hopper_ppo": (
        "PPO hops on one leg; needs gymnasium[mujoco]",
        TrainConfig(
            "Hopper-v5",
            PPOConfig(
                **_NORMALISED,
                num_envs=8,
                n_epochs=10,
                lr=3e-4,
                n_minibatches=32,
                ent_coef=0.0,
                log_std_init=-0.25,
            ),
            runner_for(1_000_000, eval_episodes=5),
        ),
    ),
}

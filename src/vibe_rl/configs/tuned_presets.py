"""Presets that are tuned for one environment. `benchmarks/learning.py` scores them."""

from vibe_rl.algorithms import (
    DQNConfig,
    PPOConfig,
    SACConfig,
)
from vibe_rl.configs.general_presets import runner_for
from vibe_rl.configs.train_config import TrainConfig

TUNED: dict[str, tuple[str, TrainConfig]] = {
    "cartpole_ppo": (
        "PPO balances CartPole in seconds",
        TrainConfig(
            "CartPole-v1",
            PPOConfig(
                num_envs=8,
                n_steps=32,
                n_minibatches=1,
                n_epochs=20,
                lr=1e-3,
                lr_schedule="linear",
                clip_schedule="linear",
                gamma=0.98,
                gae_lambda=0.8,
                ent_coef=0.0,
            ),
            runner_for(100_000),
        ),
    ),
    "cartpole_dqn": (
        "DQN on CartPole",
        TrainConfig(
            "CartPole-v1",
            DQNConfig(
                hidden_sizes=(64, 64),
                lr=2e-3,
                lr_schedule="linear",
                gamma=0.997,
                n_step=5,
                batch_size=128,
                huber_delta=None,
                train_freq=256,
                gradient_steps=128,
                target_update_freq=256,
                epsilon_end=0.04,
                epsilon_decay_steps=16_000,
            ),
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
    "pixelgridworld_ppo": (
        "PPO with a CNN crosses the same grid from its picture",
        TrainConfig(
            "PixelGridWorld-v0",
            PPOConfig(),
            runner_for(30_000),
        ),
    ),
}

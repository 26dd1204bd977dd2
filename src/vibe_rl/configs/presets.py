"""Named configs: tuned ones for an environment, and general ones for an algorithm."""

from typing import Any

from vibe_rl.algorithms import (
    A2CConfig,
    DQNConfig,
    EpsilonGreedyBanditConfig,
    PPOConfig,
    QLearningConfig,
    QRDQNConfig,
    SACConfig,
    UCBBanditConfig,
)
from vibe_rl.algorithms.registry import ALGORITHMS
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.runner.config import RunnerConfig


def _runner(budget: int, **fields: Any) -> RunnerConfig:
    return RunnerConfig(
        total_timesteps=budget,
        log_interval=budget // 100,
        eval_every=budget // 10,
        checkpoint_interval=budget // 5,
        **fields,
    )


PRESETS: dict[str, tuple[str, TrainConfig]] = {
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
            _runner(100_000),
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
            _runner(100_000),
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
            _runner(100_000),
        ),
    ),
    "pendulum_sac": (
        "SAC swings the pendulum up",
        TrainConfig(
            "Pendulum-v1",
            SACConfig(hidden_sizes=(64, 64), actor_lr=1e-3, critic_lr=1e-3, alpha_lr=1e-3),
            _runner(20_000),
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
            _runner(20_000),
        ),
    ),
    "ppo": (
        "PPO for any environment; give --env-id",
        TrainConfig(
            algo=PPOConfig(
                num_envs=8,
                n_steps=256,
                n_minibatches=16,
                n_epochs=10,
                lr=5e-4,
                lr_schedule="linear",
                ent_coef=0.003,
                normalize_obs=True,
                normalize_reward=True,
            ),
            runner=_runner(500_000),
        ),
    ),
    "dqn": (
        "DQN for any environment with Discrete actions; give --env-id",
        TrainConfig(
            algo=DQNConfig(
                lr_schedule="linear",
                n_step=3,
                batch_size=128,
                train_freq=4,
                gradient_steps=2,
                target_update_freq=250,
                epsilon_end=0.05,
                epsilon_decay_steps=20_000,
                normalize_obs=True,
            ),
            runner=_runner(100_000, num_envs=4),
        ),
    ),
    "sac": (
        "SAC for any environment with bounded Box actions; give --env-id",
        TrainConfig(
            algo=SACConfig(
                hidden_sizes=(128, 128),
                actor_lr=1e-3,
                critic_lr=1e-3,
                alpha_lr=1e-3,
                train_freq=4,
                gradient_steps=4,
                normalize_obs=True,
            ),
            runner=_runner(50_000, num_envs=4, buffer_size=300_000),
        ),
    ),
    "a2c": ("", TrainConfig(algo=A2CConfig(num_envs=8), runner=_runner(500_000))),
    "qrdqn": ("", TrainConfig(algo=QRDQNConfig(), runner=_runner(100_000))),
    "q_learning": ("", TrainConfig(algo=QLearningConfig(), runner=_runner(100_000))),
    "epsilon_greedy_bandit": (
        "",
        TrainConfig(algo=EpsilonGreedyBanditConfig(), runner=_runner(100_000)),
    ),
    "ucb_bandit": ("", TrainConfig(algo=UCBBanditConfig(), runner=_runner(100_000))),
}


def all_presets() -> dict[str, tuple[str, TrainConfig]]:
    """`PRESETS`, and the defaults of each algorithm that the user has registered."""
    return PRESETS | {
        name: (algorithm.summary, TrainConfig(algo=algorithm.config(), runner=_runner(100_000)))
        for name, algorithm in ALGORITHMS.items()
        if name not in PRESETS
    }


def preset(name: object) -> TrainConfig:
    known = all_presets()
    if not isinstance(name, str) or name not in known:
        raise UsageError(f"There is no preset {name!r}. {suggestion(str(name), known)}")
    return known[name][1]

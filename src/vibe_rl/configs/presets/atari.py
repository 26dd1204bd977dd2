"""Presets for any Atari game, with the figures of RL Baselines3 Zoo. They default to Pong."""

from typing import Any

from vibe_rl.algorithms import DQNConfig, PPOConfig
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.train_config import TrainConfig

_PONG, _BUDGET = "PongNoFrameskip-v4", 10_000_000
# The network of Mnih et al. 2015.
_NETWORK: dict[str, Any] = {"cnn_channels": (32, 64, 64), "cnn_features": 512, "hidden_sizes": ()}

ATARI: dict[str, tuple[str, TrainConfig]] = {
    "atari_ppo": (
        "PPO plays Pong, or the game in --env-id; needs the extra atari",
        TrainConfig(
            _PONG,
            PPOConfig(
                **_NETWORK,
                num_envs=8,
                n_steps=128,
                n_minibatches=4,
                n_epochs=4,
                lr=2.5e-4,
                lr_schedule="linear",
                clip_eps=0.1,
                clip_schedule="linear",
                vf_coef=1.0,
                ent_coef=0.01,
            ),
            runner_for(_BUDGET),
        ),
    ),
    "atari_dqn": (
        "DQN does the same",
        TrainConfig(
            _PONG,
            DQNConfig(
                **_NETWORK,
                lr=1e-4,
                batch_size=32,
                double_q=False,
                train_freq=4,
                gradient_steps=1,
                target_update_freq=1_000,
                epsilon_end=0.01,
                epsilon_decay_steps=_BUDGET // 10,
            ),
            runner_for(_BUDGET, num_envs=4, buffer_size=100_000, warmup_steps=100_000),
        ),
    ),
}

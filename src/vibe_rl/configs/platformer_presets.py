"""Presets for the platformer. `benchmarks/platformer.py` scores them."""

from vibe_rl.algorithms import PPOConfig
from vibe_rl.configs.general_presets import runner_for
from vibe_rl.configs.train_config import TrainConfig

_PPO = PPOConfig(
    num_envs=128,
    n_steps=32,
    n_epochs=3,
    n_minibatches=4,
    lr=2e-3,
    lr_schedule="linear",
    gae_lambda=0.9,
    normalize_obs=True,
    normalize_reward=True,
)


def _preset(summary: str, stage: str, budget: int) -> tuple[str, TrainConfig]:
    runner = runner_for(budget, eval_episodes=50)
    return summary, TrainConfig(f"Platformer-{stage}-v0", _PPO, runner)


PLATFORMER: dict[str, tuple[str, TrainConfig]] = {
    "hillside_ppo": _preset("PPO runs and jumps through Hillside", "Hillside", 2_000_000),
    "pipeworks_ppo": _preset("PPO rolls through Pipeworks", "Pipeworks", 2_000_000),
    "endless_ppo": _preset("PPO learns to finish courses that it never saw", "Endless", 5_000_000),
}

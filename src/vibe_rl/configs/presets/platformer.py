"""Presets for the platformer. `benchmarks/platformer.py` scores them."""

from vibe_rl.algorithms import PPOConfig
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.train_config import TrainConfig

# Observations are not normalised. They lie within ±1 already, and with running statistics some
# seeds stall for millions of steps on Endless.
_PPO = PPOConfig(
    activation="relu",
    num_envs=128,
    n_steps=32,
    n_epochs=3,
    n_minibatches=4,
    lr=3e-3,
    lr_schedule="linear",
    gamma=0.98,
    gae_lambda=0.9,
    ent_coef=0.005,
    normalize_reward=True,
)


def _preset(summary: str, stage: str, budget: int) -> tuple[str, TrainConfig]:
    runner = runner_for(budget, eval_episodes=50)
    return summary, TrainConfig(f"Platformer-{stage}-v0", _PPO, runner)


PLATFORMER: dict[str, tuple[str, TrainConfig]] = {
    "hillside_ppo": _preset("PPO runs and jumps through Hillside", "Hillside", 2_500_000),
    "pipeworks_ppo": _preset("PPO rolls through Pipeworks", "Pipeworks", 1_500_000),
    "endless_ppo": _preset("PPO learns to finish courses that it never saw", "Endless", 5_000_000),
}

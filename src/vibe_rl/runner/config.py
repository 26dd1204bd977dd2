"""The settings of the training loop that do not belong to an algorithm."""

import dataclasses
from typing import ClassVar

from vibe_rl.errors import UsageError
from vibe_rl.options import Options, option

__all__ = ["RunnerConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunnerConfig(Options):
    """Every budget and interval counts environment steps, summed over all environments."""

    section: ClassVar[str] = "runner"

    total_timesteps: int = option(100_000, "The budget", at_least=1, at_most=2**53)
    seed: int = option(0, "Seed of all the run's randomness", at_least=0)
    eval_every: int = option(5_000, "Steps between evaluations; 0 for the end only", at_least=0)
    eval_episodes: int = option(10, "Episodes in an evaluation", at_least=1, at_most=1_000_000)
    eval_max_steps: int | None = option(
        None,
        "Where evaluation cuts an episode; with none, the environment's limit or else 10,000",
        at_least=1,
        at_most=2**31 - 1,
    )
    log_interval: int = option(1_000, "Steps between log points", at_least=1)
    buffer_size: int = option(100_000, "Transitions in replay (dqn, qrdqn, sac)", at_least=1)
    warmup_steps: int = option(1_000, "Random steps first (dqn, qrdqn, sac)", at_least=0)
    num_envs: int = option(1, "Environments on each device", at_least=1)
    frame_stack: int = option(
        1, "Latest observations that the agent sees at once", at_least=1, at_most=1000
    )
    subprocess_envs: bool = option(False, "Give each Gymnasium environment its own process")
    num_devices: int | None = option(
        None, "Devices to train on; only 1 is supported", at_least=1, at_most=1
    )
    fsdp_devices: int = option(
        1, "Devices that share a parameter; only 1 is supported", at_least=1, at_most=1
    )
    checkpoint_dir: str | None = option(None, "Where checkpoints go, if not in the run directory")
    checkpoint_interval: int = option(
        5_000, "Steps between checkpoints; 0 for the end only", at_least=0
    )
    max_checkpoints: int = option(5, "Latest checkpoints to keep", at_least=1)
    keep_period: int | None = option(None, "Steps between checkpoints kept for good", at_least=1)
    resume: bool = option(False, "Continue the run that is there, if there is one")
    overwrite: bool = option(False, "Replace the run that is there, if there is one")
    plot: bool = option(True, "Draw the reward curve at the end")
    video: bool = option(False, "Record one episode at each evaluation")
    tensorboard: bool = option(False, "Log to TensorBoard too")
    wandb: bool = option(False, "Log to Weights & Biases too")
    wandb_project: str = option("vibe-rl", "The Weights & Biases project")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.overwrite:
            raise UsageError("runner.resume and runner.overwrite are both true. Choose one.")

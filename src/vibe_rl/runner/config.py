"""The settings of the training loop that do not belong to an algorithm."""

import dataclasses
import re
from typing import ClassVar

from vibe_rl.errors import UsageError
from vibe_rl.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunnerConfig(Options):
    """Every budget and interval counts environment steps, summed over all environments."""

    section: ClassVar[str] = "runner"

    total_timesteps: int = option(100_000, "The budget", at_least=1, at_most=2**53)
    seed: int = option(0, "Seed of all the run's randomness", at_least=0)
    init_from: str | None = option(None, "A run or policy file whose weights this run starts from")
    dataset: str | None = option(None, "Logged steps, in an .npz or Minari, for bc or for replay")
    eval_every: int = option(5_000, "Steps between evaluations; 0 for the end only", at_least=0)
    eval_episodes: int = option(10, "Episodes in an evaluation", at_least=1, at_most=1_000_000)
    eval_max_steps: int | None = option(
        None,
        "Where evaluation cuts an episode; with none, the environment's limit or else 10,000",
        at_least=1,
        at_most=2**31 - 1,
    )
    log_interval: int = option(1_000, "Steps between log points", at_least=1)
    buffer_size: int = option(100_000, "Transitions in replay", at_least=1)
    warmup_steps: int = option(1_000, "Random steps before learning from replay", at_least=0)
    num_envs: int = option(1, "Environments on each device", at_least=1)
    frame_stack: int = option(
        1, "Latest observations that the agent sees at once", at_least=1, at_most=1000
    )
    subprocess_envs: bool = option(False, "Give each Gymnasium environment its own process")
    env_processes: int | None = option(
        None,
        "Processes that share the Gymnasium environments; with none, a command chooses",
        at_least=1,
    )
    plain_jax: bool = option(False, "Use no CPU or GPU trick; slower, and their reference")
    num_devices: int | None = option(
        None,
        "Devices to train on; with none, 1, or all where fsdp_devices or coordinator is set",
        at_least=1,
    )
    fsdp_devices: int = option(1, "Devices that share each large parameter", at_least=1)
    coordinator: str | None = option(None, "HOST:PORT of process 0, for a run across processes")
    num_processes: int | None = option(
        None, "Processes that train this run together", at_least=1, at_most=2**20
    )
    process_id: int | None = option(None, "Which of them this is, from 0", at_least=0)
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
        if self.subprocess_envs and self.env_processes is not None:
            raise UsageError("Choose one of runner.subprocess_envs and runner.env_processes.")
        if self.init_from == "":
            raise UsageError("runner.init_from is empty. Name a run or a policy file.")
        if self.dataset == "":
            raise UsageError("runner.dataset is empty. Name an .npz file or a Minari data set.")
        self._check_processes()

    def _check_processes(self) -> None:
        names = ("coordinator", "num_processes", "process_id")
        missing = [f"runner.{name}" for name in names if getattr(self, name) is None]
        if len(missing) == len(names):
            return
        if self.coordinator is None or self.num_processes is None or self.process_id is None:
            given = next(name for name in names if getattr(self, name) is not None)
            raise UsageError(
                f"With runner.{given}, a run across processes also needs {' and '.join(missing)}."
            )
        address = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", self.coordinator)
        if not address or not 0 < int(address[2]) < 2**16:
            raise UsageError(
                "runner.coordinator must be HOST:PORT, such as node1:29500, but is "
                f"{self.coordinator!r:.60}."
            )
        if self.process_id >= self.num_processes:
            raise UsageError(
                f"runner.process_id is {self.process_id}, but runner.num_processes is "
                f"{self.num_processes}. Use 0 to {self.num_processes - 1}."
            )

"""Measures the cost of checkpoints."""

import statistics
import tempfile
import time
from pathlib import Path

import vibe_rl
from vibe_rl.checkpoint import CheckpointManager

# About a minute on two cores.
MINUTE_OF_DQN = {
    "algo.hidden_sizes": (64, 64),
    "runner.total_timesteps": 550_000,
    "runner.buffer_size": 1_000_000,
    "runner.eval_every": 0,
}


def checkpoints() -> None:
    """Two whole runs differ by more in noise than in checkpoints, so this times the saves.

    Each save is made to finish before training goes on, which is an upper bound on its cost.
    """
    save, seconds = CheckpointManager.save, []

    def timed(manager: CheckpointManager, *args: object, **options: object) -> bool:
        start = time.perf_counter()
        saved = save(manager, *args, **options)
        manager.wait()
        seconds.append(time.perf_counter() - start)
        return saved

    CheckpointManager.save = timed
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = vibe_rl.train(
            "gridworld_dqn", env="CartPole-v1", overrides=MINUTE_OF_DQN, run_dir=folder
        )
        whole = time.perf_counter() - start
        size = sum(path.stat().st_size for path in Path(run.run_dir.latest_checkpoint).rglob("*"))
    print(
        f"{len(seconds)} checkpoints of {size / 1e6:.0f} MB took {sum(seconds):.2f} s "
        f"(median {statistics.median(seconds):.2f} s) of a {whole:.0f} s run: "
        f"{sum(seconds) / whole:.1%}"
    )


if __name__ == "__main__":
    checkpoints()

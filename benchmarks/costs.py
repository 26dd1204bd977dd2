"""Measures peak memory against the length of a run, and the cost of checkpoints."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import vibe_rl
from vibe_rl.checkpoint import CheckpointManager

FAST_PPO = "ppo --env-id CartPole-v1 --algo.n_epochs 1 --algo.n_minibatches 4"
FAST_DQN = "dqn --env-id CartPole-v1 --algo.train_freq 256 --algo.gradient_steps 1"
# About a minute on two cores.
MINUTE_OF_DQN = {
    "algo.hidden_sizes": (64, 64),
    "runner.total_timesteps": 550_000,
    "runner.buffer_size": 1_000_000,
    "runner.eval_every": 0,
}


def peak_megabytes(flags: str, steps: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        args = ["train", *flags.split(), "--runner.total_timesteps", steps, "--run-dir", folder]
        process = subprocess.Popen(
            [sys.executable, "-m", "vibe_rl", *args],
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},  # Both runs compile.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"vibe-rl {' '.join(args)} failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def memory() -> None:
    print("| Run | Peak MB, 1M steps | 10M steps | Change |\n|---|---|---|---|")
    for flags in (FAST_PPO, FAST_DQN):
        short, long = (peak_megabytes(flags, steps) for steps in ("1e6", "1e7"))
        print(f"| {flags.split()[0]} | {short:.0f} | {long:.0f} | {long / short - 1:+.1%} |")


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("memory", "checkpoints"))
    {"memory": memory, "checkpoints": checkpoints}[parser.parse_args().what]()

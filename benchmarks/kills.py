"""Kills each algorithm's run with SIGKILL at random moments, resuming it each time.

The result must equal a run that was never killed: the same bytes in the policies and in every array
of the last checkpoint, and the same log rows apart from times and rates.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from safetensors.numpy import load_file

from vibe_rl.checkpoint import list_steps
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir

COMMAND = [sys.executable, "-m", "vibe_rl"]
RUNS = {
    "ppo": "pendulum_ppo --runner.total_timesteps 8e5 --runner.checkpoint_interval 1e4",
    "dqn": "gridworld_dqn --runner.total_timesteps 1e5 --runner.checkpoint_interval 1200",
    "sac": "pendulum_sac --runner.total_timesteps 2e4 --runner.checkpoint_interval 250",
}


def saving(run: RunDir) -> set[Path]:
    return set(run.checkpoints.glob(".unfinished-*"))


def kill_once(args: list[str], run: RunDir, rng: random.Random, *, in_a_save: bool) -> bool:
    """Return whether the kill left a half-written checkpoint."""
    leftovers, steps = saving(run), list_steps(run.checkpoints)
    with subprocess.Popen([*COMMAND, *args], stderr=subprocess.DEVNULL) as process:

        def wait_until(condition: Callable[[], object]) -> None:
            while not condition() and process.poll() is None:
                time.sleep(0.002)

        if args[0] == "train":  # The first kill comes before any checkpoint.
            wait_until(run.config_path.exists)
        elif in_a_save:
            wait_until(lambda: saving(run) - leftovers)
        else:
            wait_until(lambda: list_steps(run.checkpoints) != steps)
        time.sleep(rng.uniform(0, 0.02 if in_a_save else 0.3))
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}.")
        process.kill()
    return bool(saving(run) - leftovers)


def fingerprint(run: RunDir) -> tuple[list[bytes], list[dict]]:
    last = run.checkpoint_dir(list_steps(run.checkpoints)[-1])
    arrays = [ocp.PyTreeCheckpointer().restore(next(last.glob("arrays-*")))]
    arrays += [load_file(path) for path in (run.policy_path, run.best_policy_path)]
    rows = [row | {"wall_time": 0, "sps": 0} for row in read_metrics(run)]
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays)], rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", help=f"from {', '.join(RUNS)}")
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()

    print("| Algorithm | Kills | During a save | Same arrays | Same rows |\n|---|---|---|---|---|")
    passed, rng = True, random.Random(0)
    for name in args.algorithms or RUNS:
        with tempfile.TemporaryDirectory() as folder:
            whole, killed = RunDir.at(Path(folder, "whole")), RunDir.at(Path(folder, "killed"))
            train = ["train", *RUNS[name].split(), "--runner.no-plot", "--run-dir"]
            subprocess.run([*COMMAND, *train, whole], check=True, capture_output=True)
            resume = ["resume", str(killed)]
            torn = sum(
                kill_once(resume if n else [*train, str(killed)], killed, rng, in_a_save=n % 3 == 1)
                for n in range(args.kills)
            )
            subprocess.run([*COMMAND, *resume], check=True, capture_output=True)
            same = [a == b for a, b in zip(fingerprint(whole), fingerprint(killed), strict=True)]
        passed &= all(same)
        print(f"| {name} | {args.kills} | {torn} | {same[0]} | {same[1]} |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

"""The general presets against Stable-Baselines3's defaults, given only an id and a budget.

The status is 1 if ours is lower by more than one standard error of the difference, over 3 seeds.
"""

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from peers import contest, peers_python
from trials import Trial, run_all

RECORD = Path(__file__).with_name("sb3_scores.json")
SEEDS = range(3)
# Algorithm, environment and budget, with the score that ours must pass whatever the peer does.
TASKS = {
    "ppo Acrobot-v1 100000": -math.inf,
    "ppo FrozenLake-v1 100000": -math.inf,
    "ppo Reacher-v5 200000": -math.inf,
    "sac Pendulum-v1 10000": -math.inf,
    "dqn LunarLander-v3 100000": 0,
}


def record_peer(python: str) -> None:
    program = "import stable_baselines3; print(stable_baselines3.__version__)"
    version = subprocess.check_output([python, "-c", program], text=True).strip()
    scores = {
        task: [
            contest(python, "sb3_defaults", *task.split(), str(seed)).numbers[-1] for seed in SEEDS
        ]
        for task in TASKS
    }
    RECORD.write_text(json.dumps({"version": version, "scores": scores}, indent=2) + "\n")


def error_of(scores: Sequence[float]) -> float:
    return statistics.stdev(scores) / math.sqrt(len(scores))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="store_true", help=f"first measure {RECORD.name} again")
    parser.add_argument("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    if args.peer:
        record_peer(args.peers_python or peers_python())
    peer = json.loads(RECORD.read_text())
    results = run_all(
        [
            Trial(preset, env_id, {"runner.total_timesteps": steps, "runner.seed": seed})
            for preset, env_id, steps in map(str.split, TASKS)
            for seed in SEEDS
        ]
    )
    print(f"| Preset | Environment | Steps | vibe-rl | Stable-Baselines3 {peer['version']} |")
    print("|---|---|---|---|---|")
    passed = True
    for task, floor in TASKS.items():
        ours = [result.score for result in itertools.islice(results, len(SEEDS))]
        sides = ours, peer["scores"][task]
        means, errors = list(map(statistics.mean, sides)), list(map(error_of, sides))
        passed &= means[0] > floor and means[0] >= means[1] - math.hypot(*errors)
        preset, env_id, steps = task.split()
        shown = " | ".join(f"{m:.4g} ± {e:.2g}" for m, e in zip(means, errors, strict=True))
        print(f"| `{preset}` | {env_id} | {int(steps):,} | {shown} |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

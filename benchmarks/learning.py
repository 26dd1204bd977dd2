"""Trains each preset on several seeds, and scores the final policy on Gymnasium's own environment.

A score is the mean greedy return over 100 episodes. The status is 1 if a preset misses its floor.
"""

import argparse
import statistics
import sys
import tempfile
import time

import gymnasium

import vibe_rl
from vibe_rl.configs import PRESETS

# Preset: the floor for the mean of five seeds, and the floor for each of ten seeds, if it has one.
FLOORS = {
    "cartpole_ppo": (495, 475),
    "cartpole_dqn": (475, None),
    "pendulum_ppo": (-180, None),
    "pendulum_sac": (-160, None),
    "gridworld_dqn": (0.93, None),
}
EPISODES = 100


def score(policy: vibe_rl.Policy, env_id: str) -> float:
    env = gymnasium.make(env_id if env_id in gymnasium.registry else f"vibe_rl/{env_id}")
    total = 0.0
    for episode in range(EPISODES):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, done = total + float(reward), terminated or truncated
    return round(total / EPISODES, 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"from {', '.join(FLOORS)}")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()

    print("| Preset | Steps | Seconds | Mean of 5 seeds | Floor | Each seed |")
    print("|---|---|---|---|---|---|")
    passed = True
    for name in args.presets or FLOORS:
        config, (floor, floor_of_each) = PRESETS[name][1], FLOORS[name]
        scores, seconds = [], []
        for seed in range(args.first_seed, args.first_seed + (10 if floor_of_each else 5)):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                result = vibe_rl.train(config, overrides={"runner.seed": seed}, run_dir=folder)
                seconds.append(time.perf_counter() - start)
            scores.append(score(result.policy, config.env_id))
        mean = round(statistics.mean(scores[:5]), 4)
        passed &= mean >= floor and (floor_of_each is None or min(scores) >= floor_of_each)
        each = ", ".join(f"{value:.4g}" for value in scores)
        print(
            f"| `{name}` | {result.steps:,} | {statistics.median(seconds):.0f} | {mean:.4g} "
            f"| {floor} | {each} |",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

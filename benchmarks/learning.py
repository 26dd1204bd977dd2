"""Trains each preset on several seeds, and scores the final policy on Gymnasium's own environment.

A score is the mean greedy return over 100 episodes. The status is 1 if a preset misses its floor.
"""

import argparse
import itertools
import statistics
import sys
from typing import NamedTuple

from peers import HERE
from trials import Trial, run_all


class Goal(NamedTuple):
    published: str  # RL Baselines3 Zoo's score, and its steps.
    floor: float  # For the mean of five seeds.
    floor_of_each: float | None = None  # For each of ten seeds.
    env_id: str = ""  # For a general preset, as is the budget.
    steps: int | None = None
    seeds: int = 5


_ON_PENDULUM = {"td3": "-152 (20k)", "ddpg": "-152 (20k)", "tqc": "", "crossq": ""}
GOALS = {
    "cartpole_ppo": Goal("500 (100k)", 495, 475),
    "cartpole_a2c": Goal("500 (500k)", 475),
    "cartpole_dqn": Goal("500 (50k)", 475),
    "cartpole_qrdqn": Goal("500 (50k)", 475),
    "pendulum_ppo": Goal("-172 (100k)", -180),
    "pendulum_sac": Goal("-157 (20k)", -160),
    "acrobot_ppo": Goal("-73.5 (1M)", -85),
    "mountaincar_dqn": Goal("-101 (120k)", -115),
    "gridworld_dqn": Goal("", 0.93),
    "gridworld_q_learning": Goal("", 0.93),
    "pixelgridworld_ppo": Goal("", 0.93),
    "lunarlander_ppo": Goal("242 (1M)", 240),
    "hopper_ppo": Goal("2,410 (1M)", 2200),
    "mountaincarcontinuous_sac": Goal("94.7 (50k)", 90),
    "bitflip_dqn": Goal("", 0.95),
    "pqn": Goal("", 475, env_id="CartPole-v1", steps=500_000),
    **{
        name: Goal(published, -165, env_id="Pendulum-v1", steps=20_000)
        for name, published in _ON_PENDULUM.items()
    },
    "zoo/ppo_lstm.yml": Goal("500 (100k)", 450, env_id="CartPoleNoVel-v1"),
    "auto:HalfCheetah": Goal("", 5_000, env_id="HalfCheetah-v5", steps=50_000, seeds=3),
    "auto:Hopper": Goal("", 1_000, env_id="Hopper-v5", steps=50_000, seeds=3),
    "auto:parking": Goal("-6.8 (100k)", -10, None, "highway_env:parking-v0", 100_000, seeds=1),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"from {', '.join(GOALS)}")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    if unknown := set(args.presets) - set(GOALS):
        parser.error(f"there is no goal for {unknown.pop()}")
    from vibe_rl.configs import PRESETS  # Not at the top: workers choose a core before JAX loads.

    def trial(name: str, seed: int) -> Trial:
        goal = GOALS[name]
        budget = {"runner.total_timesteps": goal.steps} if goal.steps else {}
        env_id = goal.env_id or PRESETS[name][1].env_id
        config = str(HERE / name) if name.endswith(".yml") else name.partition(":")[0]
        return Trial(config, env_id, {"runner.seed": seed, **budget})

    goals = {name: GOALS[name] for name in args.presets or GOALS}
    counts = {name: 10 if goal.floor_of_each else goal.seeds for name, goal in goals.items()}
    results = run_all(
        [
            trial(name, args.first_seed + index)
            for name, count in counts.items()
            for index in range(count)
        ]
    )
    print("| Preset | Steps | Seconds | Mean of 5 seeds | Floor | Zoo (steps) | Each seed |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    for name, count in counts.items():
        scores, steps, seconds = zip(*itertools.islice(results, count), strict=True)
        goal, mean = GOALS[name], round(statistics.mean(scores[:5]), 4)
        passed &= mean >= goal.floor and min(scores) >= (goal.floor_of_each or min(scores))
        each = ", ".join(f"{value:.4g}" for value in scores)
        each = f"{scores[0]:.4g} on all {count}" if len(set(scores)) == 1 < count else each
        label = f"`{name.partition(':')[0]}` on {goal.env_id}" if goal.env_id else f"`{name}`"
        print(
            f"| {label} | {steps[0]:,} | {max(seconds):.0f} | {mean:.4g} | {goal.floor} "
            f"| {goal.published} | {each} |",
            flush=True,
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

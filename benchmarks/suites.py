"""Trains a task of each suite with the real command, and scores it beside a random policy.

A score is the final policy's mean greedy return over 100 episodes. The status is 1 if a task misses
its floor. Runs stay in `--runs`, where a second call finds them.
"""

import argparse
import importlib
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from peers import HERE, timed
from vibe_rl.env import make
from vibe_rl.env.check.checker import subject_of
from vibe_rl.env.check.player import Masks, RandomActions
from vibe_rl.env.check.report import Report
from vibe_rl.metrics import read_metrics

EPISODES, KEY = 100, "episode_return"


class Task(NamedTuple):
    env_id: str
    arguments: str
    steps: int
    floor: float = -np.inf
    seeds: int = 3


_FLAT = "ppo --algo.cnn_channels none --algo.activation relu --algo.n_epochs 4"
TASKS = {
    "atari": Task(
        "PongNoFrameskip-v4",
        "atari_ppo --algo.cnn_channels 16 32 32 --algo.cnn_features 256",
        1_500_000,
        floor=-15,
        seeds=1,
    ),
    "envpool": Task("envpool:Acrobot-v1", "ppo", 100_000),
    "gymnax": Task(
        "gymnax:Breakout-MinAtar",
        f"{_FLAT} --algo.num_envs 64 --algo.lr 3e-3 --algo.gae_lambda 0.95 --algo.ent_coef 0.01",
        10_000_000,
        floor=25,
        seeds=1,
    ),
    "jumanji": Task("jumanji:Snake-v1", f"{_FLAT} --algo.num_envs 32", 1_000_000),
    "playground": Task(
        "playground:CartpoleBalance",
        "ppo --algo.num_envs 32 --algo.lr 3e-4 --algo.gae_lambda 0.95 --algo.ent_coef 0.01",
        500_000,
    ),
    "pettingzoo": Task(
        "pettingzoo:mpe2.simple_spread_v4",
        "ppo --algo.hidden_sizes 128 128 --algo.activation relu --algo.gamma 0.9 "
        "--algo.n_epochs 5 --algo.ent_coef 0.01",
        1_000_000,
        seeds=1,
    ),
    "minigrid": Task(
        "minigrid:MiniGrid-DoorKey-5x5-v0", "--config zoo/ppo.yml", 100_000, floor=0.9, seeds=5
    ),
}


def trained(task: Task, seed: int, run: Path) -> dict[str, float]:
    """The score and the seconds of training."""
    if not (kept := run.with_suffix(".json")).exists():
        command = sys.executable, "-m", "vibe_rl"
        words = [HERE / x if x.endswith(".yml") else x for x in task.arguments.split()]
        words += ["--env-id", task.env_id, "--runner.total_timesteps", task.steps]
        words += ["--runner.seed", seed, "--runner.eval_every", 0, "--runner.overwrite"]
        seconds = timed(*command, "train", *words, "--run-dir", run).seconds
        score = json.loads(timed(*command, "eval", run, "--episodes", EPISODES, "--json").output)
        kept.write_text(json.dumps({"score": score["mean_return"], "seconds": seconds}))
    return json.loads(kept.read_text())


def random_score(env_id: str) -> float:
    """That of uniform actions, among those that any mask allows."""
    total = 0.0
    if env_id.startswith("pettingzoo:"):
        team = importlib.import_module(env_id.partition(":")[2]).parallel_env()
        choose = RandomActions(team.action_space(team.possible_agents[0]))
        for episode in range(EPISODES):
            team.reset(seed=episode)
            while team.agents:
                total += sum(team.step({x: choose(None) for x in team.agents})[1].values())
        return total / EPISODES
    env = subject_of(*make(env_id), report := Report())
    masks, choose = Masks(env, report), RandomActions(env.action_space)
    for episode in range(EPISODES):
        now, first = env.reset(episode), True
        while not (now.terminated or now.truncated):
            now, first = env.step(choose(masks.read(now, after_reset=first))), False
            total += float(now.reward)
    env.close()
    return total / EPISODES


def draw(found: dict[str, tuple[list[Path], float]], path: str) -> None:
    """Each seed's training returns, as means over fortieths of the run."""
    rows = -(-len(found) // 3)
    figure = Figure(figsize=(11, 2.7 * rows), dpi=100, layout="constrained")
    for place, (name, (runs, random)) in enumerate(found.items(), start=1):
        axes = figure.add_subplot(rows, 3, place)
        for run in runs:
            log = read_metrics(run / "logs" / "metrics.jsonl")
            ends = [(x["step"], x[KEY], x.get("episodes", 1)) for x in log if KEY in x]
            points, part = np.array(ends), np.ceil([40 * x[0] / ends[-1][0] for x in ends])
            groups = [points[part == each] for each in np.unique(part)]
            means = [np.average(group[:, :2], axis=0, weights=group[:, 2]) for group in groups]
            (curve,) = axes.plot(*np.transpose(means), color="#0077BB", linewidth=1.2)
        level = axes.axhline(random, color="#EE7733", linestyle="--")
        axes.set(title=TASKS[name].env_id, xlabel="Step", ylabel="Episode return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend([curve, level], ["PPO in training, one seed", "Random"], loc="lower right")
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"from {', '.join(TASKS)}")
    parser.add_argument("--runs", type=Path, default=Path("runs/suites"))
    parser.add_argument("--chart", metavar="FILE", help="draw the curves")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(TASKS):
        parser.error(f"there is no task for {unknown.pop()}")
    print("| Environment | Arguments | Steps | Seconds | Random | Trained | Each seed |")
    print("|---" * 7 + "|")
    found, passed = {}, True
    for name in args.suites or TASKS:
        task = TASKS[name]
        runs = [args.runs / f"{name}-{seed}" for seed in range(task.seeds)]
        results = [trained(task, seed, run) for seed, run in enumerate(runs)]
        scores, random = [x["score"] for x in results], random_score(task.env_id)
        found[name] = runs, random
        passed &= statistics.mean(scores) >= max(task.floor, random)
        print(
            f"| `{task.env_id}` | `{task.arguments}` | {task.steps:,} "
            f"| {max(x['seconds'] for x in results):.0f} | {random:.4g} "
            f"| {statistics.mean(scores):.4g} | {', '.join(f'{x:.4g}' for x in scores)} |",
            flush=True,
        )
    if args.chart:
        draw(found, args.chart)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

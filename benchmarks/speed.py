"""Times vibe-rl beside its peers, taking turns, and prints the ratios with their spread.

The peers live in an environment of their own, on the same JAX. It is built on first use. The status
is 1 if a target is missed, or if two contestants did not do the same work.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from peers import HERE, Process, contest, peers_python, timed, versions
from vibe_rl.metrics import read_metrics

sys.path.insert(0, str(HERE / "contestants"))

from ours import settings
from workloads import WORKLOADS, workload

OTHERS = ("first-result", "outside")


def in_turns(rounds: int, players: dict[str, Callable[[], Process]]) -> dict[str, list[Process]]:
    found: dict[str, list[Process]] = {name: [] for name in players}
    order = list(players)
    for _ in range(rounds):
        for name in order:
            found[name].append(players[name]())
        order.reverse()
    return found


def spread(values: list[float], style: str = ".2f") -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def steady(name: str, rounds: int, python: str) -> tuple[bool, list[float]]:
    work = workload(name)
    ours, theirs = in_turns(
        rounds,
        {
            "ours": lambda: contest(sys.executable, "ours", name),
            "peer": lambda: contest(python, f"with_{work.peer.lower()}", name),
        },
    ).values()
    rates = [[run.numbers[0] for run in side] for side in (ours, theirs)]
    ratios = [a / b for a, b in zip(*rates, strict=True)]
    (updates, size), (peer_updates, peer_size) = ours[0].numbers[1:], theirs[0].numbers[1:]
    same = size == peer_size and math.isclose(updates, peer_updates, abs_tol=2)
    own_rate, peer_rate = map(statistics.median, rates)
    own_mb, peer_mb = (max(run.peak_mb for run in side) for side in (ours, theirs))
    print(
        f"| {name} | {own_rate:,.0f} | {work.peer} {peer_rate:,.0f} | {spread(ratios)} "
        f"| {own_mb:,.0f} / {peer_mb:,.0f} | {updates:,.0f} / {peer_updates:,.0f} "
        f"| {size:,.0f} / {peer_size:,.0f} |",
        flush=True,
    )
    return same and statistics.median(ratios) >= work.target, ratios


def train(folder: str, *arguments: object) -> Process:
    """The real command, with its compilation cache and its run in `folder`."""
    command = sys.executable, "-m", "vibe_rl", "train", *arguments, "--runner.overwrite"
    return timed(*command, "--run-dir", f"{folder}/run", JAX_COMPILATION_CACHE_DIR=f"{folder}/jax")


def first_result(rounds: int, python: str) -> bool:
    """Whole processes, from the interpreter's start to its exit."""

    def cold() -> Process:
        with tempfile.TemporaryDirectory() as empty:
            return train(empty, "cartpole_ppo")

    with tempfile.TemporaryDirectory() as folder:
        train(folder, "cartpole_ppo")
        players = {
            "vibe-rl, cold cache": cold,
            "vibe-rl, warm cache": lambda: train(folder, "cartpole_ppo"),
            "Rejax": lambda: contest(python, "rejax_first_result"),
            "Stable-Baselines3": lambda: contest(python, "sb3_script", "stable_baselines3", "0"),
        }
        seconds = {
            name: [x.seconds for x in runs] for name, runs in in_turns(rounds, players).items()
        }
    print("\n| First result | Seconds |\n|---|---|")
    for name, values in seconds.items():
        print(f"| {name} | {spread(values, '.1f')} |", flush=True)
    cold_time, warm_time, rejax_time, _ = map(statistics.median, seconds.values())
    return cold_time <= rejax_time and warm_time <= rejax_time / 2


def outside(rounds: int) -> bool:
    """The rate that the log reports, against a longer command's extra steps over its extra time."""
    work, ratios = WORKLOADS["ppo-small"], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings(work) | {"format_version": 1}))

        def seconds(steps: int) -> float:
            return train(folder, "--config", folder, "--runner.total_timesteps", steps).seconds

        short, long = work.steps // 10, 3 * work.steps
        seconds(short)  # Fills the cache.
        for _ in range(rounds):
            clocked = (short - long) / (seconds(short) - seconds(long))
            rows = read_metrics(Path(folder, "run", "logs", "metrics.jsonl"))
            rates = [row["sps"] for row in rows if "sps" in row and row["step"] > short]
            ratios.append(statistics.harmonic_mean(rates) / clocked)
    print(f"\nLogged rate over the rate from outside: {spread(ratios)}")
    return abs(statistics.median(ratios) - 1) < 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"from {', '.join([*WORKLOADS, *OTHERS])}")
    add("--rounds", type=int, default=5)
    add("--envs", nargs="+", type=int, default=[], help="time PPO with each number of environments")
    add("--chart", metavar="FILE", help="draw the ratios")
    add("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    if unknown := set(args.workloads) - {*WORKLOADS, *OTHERS}:
        parser.error(f"there is no workload {unknown.pop()}")
    names = [*args.workloads, *(f"envs-{count}" for count in args.envs)] or [*WORKLOADS, *OTHERS]
    python = args.peers_python or peers_python()

    device = timed(sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)").output
    print(f"{versions(sys.executable, 'vibe-rl', 'jax', 'gymnasium')}, on {device.strip()}")
    print(versions(python, "rejax", "sbx-rl", "stable-baselines3", "jax", "gymnasium"), "\n")
    print("| Workload | Steps/s | Peer | Ratio | Peak MB | Gradient steps | Parameters |")
    print("|---|---|---|---|---|---|---|")
    results = {name: steady(name, args.rounds, python) for name in names if name not in OTHERS}
    passed = [verdict for verdict, _ in results.values()]
    if args.chart:
        from speed_chart import draw

        draw({f"{n} / {workload(n).peer}": r for n, (_, r) in results.items()}, args.chart)
    passed += [first_result(args.rounds, python)] if "first-result" in names else []
    passed += [outside(args.rounds)] if "outside" in names else []
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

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
from ctypes.util import find_library
from pathlib import Path

from peers import HERE, Process, contest, peers_python, timed, versions
from vibe_rl.metrics import read_metrics
from vibe_rl.workers import cores

sys.path.insert(0, str(HERE / "contestants"))

from ours import settings
from workloads import WORKERS_TARGET, WORKLOADS, workload

OTHERS = ("first-result", "outside")
NEAR_THE_LIMIT = 0.7  # At this share of a large matrix product's rate, any target counts as met.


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


def fastest_setup(name: str, python: str) -> list[str]:
    """The BLAS that makes RLtools fastest here, or the vector environment that does so for SB3."""
    blas = ["mkl", *(["system-1", f"system-{cores()}"] if find_library("blas") else [])]
    peer = workload(name).peer.lower()
    choices = {"rltools": blas, "sb3": ["in-process", "in-workers"]}.get(peer, [])
    return sorted(choices, key=lambda x: contest(python, f"with_{peer}", name, x).numbers[0])[-1:]


def steady(name: str, rounds: int, python: str) -> tuple[bool, list[float]]:
    work = workload(name)
    more = fastest_setup(name, python)
    players = {
        "ours": lambda: contest(sys.executable, "ours", name),
        "peer": lambda: contest(python, f"with_{work.peer.lower()}", name, *more),
        "limit": lambda: contest(sys.executable, "large_product"),
    }
    if work.shared:
        players["alone"] = lambda: contest(sys.executable, "ours", "ppo-gym-cheetah")
    found = in_turns(rounds, players)
    rates = {player: [run.numbers[0] for run in runs] for player, runs in found.items()}
    print(name, *more, rates, file=sys.stderr)

    def over(player: str, scale: float = 1) -> list[float]:
        return [scale * a / b for a, b in zip(rates["ours"], rates[player], strict=True)]

    (updates, size), (peer_updates, peer_size) = (found[x][0].numbers[1:] for x in ("ours", "peer"))
    same = size == peer_size and math.isclose(updates, peer_updates, abs_tol=2)
    ratios, share = over("peer"), statistics.median(over("limit", work.flops_per_step(size) / 1e9))
    own_rate, peer_rate = (statistics.median(rates[player]) for player in ("ours", "peer"))
    own_mb, peer_mb = (max(run.peak_mb for run in found[x]) for x in ("ours", "peer"))
    alone = f"; over one process {spread(over('alone'))}" if work.shared else ""
    print(
        f"| {name} | {own_rate:,.0f} | {work.peer} {peer_rate:,.0f} | {spread(ratios)}{alone} "
        f"| {share:.0%} | {own_mb:,.0f} / {peer_mb:,.0f} | {updates:,.0f} / {peer_updates:,.0f} "
        f"| {size:,.0f} / {peer_size:,.0f} |",
        flush=True,
    )
    met = statistics.median(ratios) >= work.target or share >= NEAR_THE_LIMIT
    met &= not work.shared or statistics.median(over("alone")) >= WORKERS_TARGET
    return same and met, ratios


def train(folder: str, *arguments: object, python: str = sys.executable) -> Process:
    """The real command, with its compilation cache and its run in `folder`."""
    command = python, "-m", "vibe_rl", "train", *arguments, "--runner.overwrite"
    return timed(*command, "--run-dir", f"{folder}/run", JAX_COMPILATION_CACHE_DIR=f"{folder}/jax")


def commands(label: str, python: str, folder: str) -> dict[str, Callable[[], Process]]:
    def cold() -> Process:
        with tempfile.TemporaryDirectory() as empty:
            return train(empty, "cartpole_ppo", python=python)

    config = settings(WORKLOADS["ppo-pendulum"]) | {"format_version": 1}
    config["runner"] = {"total_timesteps": WORKLOADS["ppo-pendulum"].steps}
    Path(folder, "pendulum.json").write_text(json.dumps(config))
    warm = {
        f"{label}, warm cache": lambda: train(folder, "cartpole_ppo", python=python),
        f"{label}, ppo-pendulum": lambda: train(
            folder, "--config", f"{folder}/pendulum.json", python=python
        ),
    }
    in_turns(1, warm)
    return {f"{label}, cold cache": cold, **warm}


def first_result(rounds: int, python: str, earlier: str | None) -> bool:
    """Whole processes, from the interpreter's start to its exit."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        players = commands("vibe-rl", sys.executable, folder)
        players |= commands("The other version", earlier, other) if earlier else {}
        [blas] = fastest_setup("ppo-pendulum", python)
        players["Rejax"] = lambda: contest(python, "rejax_first_result")
        players["RLtools, ppo-pendulum"] = lambda: contest(
            python, "with_rltools", "ppo-pendulum", blas
        )
        players["Stable-Baselines3"] = lambda: contest(
            python, "sb3_script", "stable_baselines3", "0"
        )
        found = in_turns(rounds, players)
    seconds = {name: [run.seconds for run in runs] for name, runs in found.items()}
    print(seconds, file=sys.stderr)
    print("\n| First result | Seconds | Peak MB |\n|---|---|---|")
    for name, values in seconds.items():
        peak = max(run.peak_mb for run in found[name])
        print(f"| {name} | {spread(values, '.1f')} | {peak:,.0f} |", flush=True)
    typical = {name: statistics.median(values) for name, values in seconds.items()}
    cold_time, warm_time = typical["vibe-rl, cold cache"], typical["vibe-rl, warm cache"]
    return cold_time <= typical["Rejax"] and warm_time <= typical["Rejax"] / 2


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
    add("--seeds", nargs="+", type=int, default=[], help="time PPO with each number of seeds")
    add("--earlier-python", help="a Python with another version of vibe-rl, for first-result")
    add("--chart", metavar="FILE", help="draw the ratios")
    add("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    if unknown := set(args.workloads) - {*WORKLOADS, *OTHERS}:
        parser.error(f"there is no workload {unknown.pop()}")
    names = [*args.workloads, *(f"envs-{count}" for count in args.envs)]
    names = names + [f"seeds-{count}" for count in args.seeds] or [*WORKLOADS, *OTHERS]
    python = args.peers_python or peers_python()

    device = timed(sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)").output
    print(f"{versions(sys.executable, 'vibe-rl', 'jax', 'gymnasium')}, on {device.strip()}")
    packages = {"Rejax": "rejax", "SBX": "sbx-rl", "RLtools": "rltools", "SB3": "stable-baselines3"}
    used = dict.fromkeys(packages[workload(name).peer] for name in names if name not in OTHERS)
    print(versions(python, *used, "jax", "gymnasium"), "\n")
    print("| Workload | Steps/s | Peer | Ratio | Of the limit | Peak MB ", end="")
    print("| Gradient steps | Parameters |")
    print("|---" * 8 + "|")
    results = {name: steady(name, args.rounds, python) for name in names if name not in OTHERS}
    passed = [verdict for verdict, _ in results.values()]
    if args.chart:
        from speed_chart import draw

        draw({f"{n} / {workload(n).peer}": r for n, (_, r) in results.items()}, args.chart)
    if "first-result" in names:
        passed.append(first_result(args.rounds, python, args.earlier_python))
    passed += [outside(args.rounds)] if "outside" in names else []
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Times one script on Stable-Baselines3 and on vibe_rl.sb3, imports and compiling included."""

import argparse
import statistics
import sys

from peers import contest, peers_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    pythons = {
        "vibe_rl.sb3": sys.executable,
        "stable_baselines3": args.peers_python or peers_python(),
    }
    results: dict[str, list[list[float]]] = {package: [] for package in pythons}
    for seed in range(args.rounds):
        for package, python in pythons.items():
            results[package].append(contest(python, "sb3_script", package, str(seed)).numbers)
    print(
        "| Package | Median seconds | Each run's seconds | Each run's return |\n|---|---|---|---|"
    )
    for package, runs in results.items():
        scores, seconds = zip(*runs, strict=True)
        each = (", ".join(f"{x:.3g}" for x in column) for column in (seconds, scores))
        print(f"| `{package}` | {statistics.median(seconds):.1f} | {' | '.join(each)} |")


if __name__ == "__main__":
    main()

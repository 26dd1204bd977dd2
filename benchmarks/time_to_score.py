"""The wall time until HalfCheetah scores 4,000: `auto` beside SBX's CrossQ, SAC and TQC.

They take turns, each with the whole machine and an empty compilation cache. SAC and TQC stop once
they have had twice the median time of `auto`. The status is 1 if `auto`'s median is more
than half of any other.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile

from contestants.race import ENV, TARGET
from peers import HERE, peers_python, timed

SEEDS = range(3)
LONGEST = 900.0  # Seconds.
COLOURS = {"auto": "#0077BB", "CrossQ": "#EE7733", "SAC": "#009988", "TQC": "#CC3311"}

Curve = list[tuple[int, float, float]]


def race(python: str, name: str, seed: int, limit: float) -> Curve:
    with tempfile.TemporaryDirectory() as cache:
        command = python, HERE / "contestants" / "race.py", name, seed, limit
        line = timed(*command, JAX_COMPILATION_CACHE_DIR=cache).output.splitlines()[-1]
    print(name, seed, line, file=sys.stderr, flush=True)
    return json.loads(line)


def seconds(curve: Curve) -> float:
    return curve[-1][1] if curve[-1][2] >= TARGET else math.inf


def label(name: str) -> str:
    return "vibe-rl's auto" if name == "auto" else f"SBX's {name}"


def draw(curves: dict[str, list[Curve]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    for name, runs in curves.items():
        for curve in runs:
            _, times, returns = zip(*curve, strict=True)
            (line,) = axes.plot(times, returns, color=COLOURS[name], linewidth=1.5)
        line.set_label(label(name))
    axes.axhline(TARGET, color="#888888", linewidth=1, linestyle="--")
    axes.set(xlabel="Seconds", ylabel="Greedy return", title=f"{ENV}, three seeds each", xlim=0)
    axes.legend(frameon=False, loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", metavar="FILE", help="draw return against wall time")
    parser.add_argument("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    python = args.peers_python or peers_python()
    curves: dict[str, list[Curve]] = {"auto": [], "CrossQ": []}
    for seed in SEEDS:
        curves["auto"].append(race(sys.executable, "auto", seed, LONGEST))
        curves["CrossQ"].append(race(python, "CrossQ", seed, LONGEST))
    limit = min(2 * statistics.median(map(seconds, curves["auto"])), LONGEST)
    for name in ("SAC", "TQC"):
        curves[name] = [race(python, name, seed, limit) for seed in SEEDS]

    medians = {name: statistics.median(map(seconds, runs)) for name, runs in curves.items()}
    print("| Contestant | Median seconds | Each seed: seconds, steps and return |\n|---|---|---|")
    for name, runs in curves.items():
        each = "; ".join("{1:.0f} s, {0:,}, {2:,.0f}".format(*curve[-1]) for curve in runs)
        median = f"{medians[name]:.0f}" if medians[name] < math.inf else "Not reached"
        print(f"| {label(name)} | {median} | {each} |")
    if args.chart:
        draw(curves, args.chart)
    ours = medians.pop("auto")
    return 0 if ours < math.inf and 2 * ours <= min(medians.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Times vibe-rl beside Rejax and SBX, taking turns, and prints the ratios with their spread.

The peers live in an environment of their own, on the same JAX. It is built on first use.
"""

import argparse
import statistics
import sys

from contestants.workloads import FOR_ACCELERATORS, WORKLOADS
from peers import measure, peers_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers-python", help="a Python that already has the peers")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    python = args.peers_python or peers_python()

    print("| Workload | vibe-rl, steps/s | Peer, steps/s | Ratio | Lowest to highest |")
    print("|---|---|---|---|---|")
    for workload in args.workloads or [name for name in WORKLOADS if name not in FOR_ACCELERATORS]:
        peer = "SBX" if workload == "ppo-gym" else "Rejax"
        turns = [(sys.executable, "ours"), (python, f"with_{peer.lower()}")]
        rates: dict[str, list[float]] = {name: [] for _, name in turns}
        for _ in range(args.rounds):
            for interpreter, name in turns:
                rates[name].append(measure(interpreter, name, workload))
            turns.reverse()
        ours, theirs = rates.values()
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        print(
            f"| {workload} | {statistics.median(ours):,.0f} "
            f"| {peer} {statistics.median(theirs):,.0f} | {statistics.median(ratios):.2f} "
            f"| {min(ratios):.2f} to {max(ratios):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

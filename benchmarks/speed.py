"""Times vibe-rl beside Rejax and SBX, taking turns, and prints the ratios with their spread.

The peers live in an environment of their own, on the same JAX. It is built on first use.
"""

import argparse
import importlib.metadata
import os
import statistics
import subprocess
import sys
from pathlib import Path

from contestants.workloads import FOR_ACCELERATORS, WORKLOADS

HERE = Path(__file__).parent
PEERS = ("rejax==0.1.3", "sbx-rl==0.28.0", "six", "torch==2.13.0")


def peers_python() -> str:
    folder = HERE.parent / ".venv-peers"
    python, ready = folder / "bin" / "python", folder / "ready"
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "gymnasium")]
    if not ready.exists() or ready.read_text() != " ".join(pins):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS, *pins], check=True)
        ready.write_text(" ".join(pins))
    return str(python)


def measure(python: str, contestant: str, workload: str) -> float:
    script = HERE / "contestants" / f"{contestant}.py"
    quiet = {**os.environ, "WANDB_MODE": "disabled", "PYTHONWARNINGS": "ignore"}
    done = subprocess.run([python, script, workload], env=quiet, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contestant} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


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

"""The agents that score placements: their blocking, their loads at 0.1%, and other networks.

The runs are kept in --runs, and trained only where they are missing. The status is 1 if a figure
misses its target.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import vibe_rl
from optical import shown
from vibe_rl.blocking import find_load, measure_blocking
from vibe_rl.configs.presets.optical import OPTICAL
from vibe_rl.run_dir import RunDir

CEILINGS = {"path": 0.017, "path_slot": 0.0105}
# Erlang at 0.1% blocking, for XLRON's graph transformer (arXiv:2605.02075).
TRANSFORMER = [
    ("NSFNET", "deeprmsa", 194),
    ("COST239", "deeprmsa", 505),
    ("USNET", "deeprmsa", 403),
    ("NSFNET", "maskrsa", 119),
    ("JPN48", "maskrsa", 198),
    ("NSFNET", "ptrnet80", 261),
    ("USNET_PTRNET", "ptrnet80", 299),
]
ELSEWHERE = {"NSFNET": [220, 300], "COST239": [600], "USNET": [500]}
HEURISTICS = ["scored_fit", "least_spectrum", "ksp_ff", "ff_ksp"]


def trained(runs: Path, action: str, seed: int = 0, known_holding: bool = True) -> Path:
    preset = f"nsfnet_{action}"
    folder = runs / f"{action}{'' if known_holding else '_unknown'}_{seed}"
    if not RunDir.at(folder).policy_path.exists():
        options = {**OPTICAL[preset][1].env_kwargs, "known_holding": known_holding}
        settings = {"runner.seed": seed, "runner.overwrite": True, "env_kwargs": options}
        wall, cpu = time.perf_counter(), time.process_time()
        vibe_rl.train(preset, overrides=settings, run_dir=folder)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{folder.name} trained in {wall:.0f} s ({cpu:.0f} s of CPU)", flush=True)
    return folder


def report(results: list[vibe_rl.blocking.Blocking]) -> None:
    for one in results:
        print(f"  {Path(one.method).name} at {one.load:g}: {shown(one)}", flush=True)


def agents(runs: Path, action: str) -> bool:
    folders = [trained(runs, action, seed) for seed in range(3)]
    report(results := measure_blocking([*folders, *HEURISTICS]))
    report(measure_blocking([trained(runs, action, known_holding=False), "scored_fit"]))
    return statistics.mean(one.blocking for one in results[:3]) <= CEILINGS[action]


def loads(runs: Path) -> bool:
    """As the transformer was measured, and then as `vibe-rl blocking` measures by default."""
    agent, ahead = trained(runs, "path_slot"), 0
    for topology, setting, published in TRANSFORMER:
        options = {"topology": topology, "setting": setting, "load": published}
        [cold] = find_load([agent], env_kwargs=options, requests=2.6e6, simulations=200, warmup=0)
        [warm] = find_load([agent], env_kwargs=options)
        ahead += cold.ci_low > published
        found = (f"{one.load:.1f} ± {one.ci_high - one.load:.1f}" for one in (cold, warm))
        print(topology, setting, *found, f"against {published}", sep="; ", flush=True)
    return ahead >= 4


def elsewhere(runs: Path) -> bool:
    for network, at in ELSEWHERE.items():
        print(network)
        methods = [trained(runs, "path_slot"), *HEURISTICS[:3]]
        report(measure_blocking(methods, env_id=f"Optical-{network}-v0", loads=at))
    return True


def main() -> int:
    checks = {action: lambda runs, action=action: agents(runs, action) for action in CEILINGS}
    checks |= {"loads": loads, "elsewhere": elsewhere}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"from {', '.join(checks)}")
    parser.add_argument("--runs", type=Path, default=Path("runs/placements"))
    args = parser.parse_args()
    if unknown := set(args.parts) - checks.keys():
        parser.error(f"There is no part {min(unknown)}.")
    passed = [checks[part](args.runs) for part in args.parts or checks]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

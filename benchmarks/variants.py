"""Times an empty subclass, and plain JAX, against the built-in algorithm with its tricks.

The three take turns in one process, a fraction of a second each, so that a machine whose speed
drifts slows them alike. The status is 1 if a subclass is over 5% slower at the median.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Iterator

from peers import HERE

sys.path.insert(0, str(HERE / "contestants"))

from ours import settings
from vibe_rl.accel.dispatch import dispatch_inline
from workloads import WORKLOADS

NAMES = ("ppo-small", "ppo-wide", "dqn", "sac", "ppo-gym-cartpole")
TURNS_IN_A_BUDGET = 25


def turns(name: str, variant: str) -> Iterator[float]:
    """The seconds of one chunk after another, all of the same length."""
    from vibe_rl import plain_jax
    from vibe_rl.algorithms.registry import ALGORITHMS, register
    from vibe_rl.env import make
    from vibe_rl.runner import RunnerConfig
    from vibe_rl.runner.plan import planned

    work, plain = WORKLOADS[name], variant == "plain"
    algorithm, given = ALGORITHMS[work.algorithm], settings(work)
    if variant == "subclass":

        class Mine(algorithm.agent):
            pass

        register("mine", algorithm.config, Mine)
        algorithm = ALGORITHMS["mine"]
    runner = RunnerConfig(**given["runner"], plain_jax=plain)
    with planned(make(given["env_id"]), algorithm.config(**given["algo"]), runner) as plan:
        collector, state = plan.collector, plan.collector.initial_state()
        count = min(plan.iterations // TURNS_IN_A_BUDGET, collector.max_iterations)
    for start in range(0, sys.maxsize, count):
        with plain_jax() if plain else contextlib.nullcontext():
            began = time.perf_counter()
            state, _ = collector.advance(state, start, count)
            seconds = time.perf_counter() - began
        yield seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds, passed = parser.parse_args().rounds, True
    dispatch_inline()  # As the command line does.
    print("| Workload | Empty subclass | `--runner.plain_jax` |\n|---|---|---|")
    for name in NAMES:
        players = {variant: turns(name, variant) for variant in ("built-in", "subclass", "plain")}
        seconds: dict[str, list[float]] = {variant: [] for variant in players}
        order = list(players)
        for _ in range(rounds + 1):
            for variant in order:
                seconds[variant].append(next(players[variant]))
            order.reverse()
        usual, *others = (times[1:] for times in seconds.values())  # The first turn compiles.
        ratios = ([a / b for a, b in zip(usual, times, strict=True)] for times in others)
        quartiles = [statistics.quantiles(some) for some in ratios]
        cells = (f"{median:.2f} ({low:.2f} to {high:.2f})" for low, median, high in quartiles)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        passed &= quartiles[0][1] >= 0.95
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

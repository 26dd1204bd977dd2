"""Records 100 episodes of a trained policy, clones them with `bc`, and goes on from that with PPO.

The status is 1 if the clones' mean score is under 90% of their teacher's.
"""

import argparse
import statistics
import sys
import tempfile

from peers import timed
from trials import Trial, run_all

ENV, SEEDS, FURTHER_STEPS = "LunarLander-v3", range(5), 100_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        teacher, data = f"{folder}/teacher", f"{folder}/episodes.npz"
        (taught,) = run_all([Trial("lunarlander_ppo", ENV, {}, teacher)])
        timed(sys.executable, "-m", "vibe_rl", "eval", teacher, "--episodes", 100, "--record", data)

        rows: dict[str, list[Trial]] = {"`bc`": [], "Then `ppo`": []}
        for seed in SEEDS:
            clone, own = f"{folder}/clone_{seed}", {"runner.seed": seed}
            rows["`bc`"].append(Trial("bc", ENV, own | {"runner.dataset": data}, clone))
            own |= {"runner.total_timesteps": FURTHER_STEPS, "runner.init_from": clone}
            rows["Then `ppo`"].append(Trial("ppo", ENV, own))
        results = {name: list(run_all(some)) for name, some in rows.items()}
    print("| Policy | Seconds | Mean score | Each seed |\n|---|---|---|---|")
    means = {}
    for name, found in {"The teacher": [taught], **results}.items():
        means[name] = statistics.mean(result.score for result in found)
        each = ", ".join(f"{result.score:.4g}" for result in found)
        print(f"| {name} | {max(x.seconds for x in found):.0f} | {means[name]:.4g} | {each} |")
    return 0 if means["`bc`"] >= 0.9 * taught.score else 1


if __name__ == "__main__":
    sys.exit(main())

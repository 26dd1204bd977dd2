"""The general presets and `auto` on the same tasks: their scores, and the time that each takes."""

import argparse
import itertools
import statistics

from trials import Trial, run_all

SEEDS = range(3)
TASKS = {
    ("LunarLander-v3", 100_000): ("auto", "ppo", "a2c", "dqn", "qrdqn", "pqn"),
    ("InvertedDoublePendulum-v5", 10_000): ("auto", "ppo", "sac", "tqc", "crossq", "td3", "ddpg"),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [(env_id, steps, name) for (env_id, steps), names in TASKS.items() for name in names]
    settings = {"runner.eval_every": 0, "runner.plot": False}
    results = run_all(
        [
            Trial(name, env_id, settings | {"runner.total_timesteps": steps, "runner.seed": seed})
            for env_id, steps, name in rows
            for seed in SEEDS
        ]
    )
    print(
        "| Environment | Steps | Preset | Mean score | Each seed | Seconds |\n" + "|---" * 6 + "|"
    )
    for env_id, steps, name in rows:
        scores, _, seconds = zip(*itertools.islice(results, len(SEEDS)), strict=True)
        each = "; ".join(f"{score:,.0f}" for score in scores)
        print(
            f"| {env_id} | {steps:,} | `{name}` | {statistics.mean(scores):,.0f} | {each} "
            f"| {statistics.median(seconds):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

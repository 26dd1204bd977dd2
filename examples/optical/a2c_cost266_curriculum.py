"""Trains A2C on COST266 under a load that rises, and shows the blocking along the way."""

import argparse

import vibe_rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", default="4e6", help="requests to train on")
parser.add_argument("--episode", type=int, default=13_000, help="requests in an episode")
args = parser.parse_args()


def report(point: vibe_rl.runner.LogPoint) -> None:
    if episodes := point.episodes:
        blocking = sum(episode["blocking"] for episode in episodes) / len(episodes)
        print(f"step {point.step:>9,}: {episodes[-1]['load']:.0f} Erlang, {blocking:.2%} blocked")


# The load rises over the first half of the budget. Evaluation always has the full load.
options = {"start_load": 100, "load": 300, "max_steps": args.episode}
settings = {"runner.total_timesteps": args.steps, "env_kwargs": options}
result = vibe_rl.train("cost266_a2c", overrides=settings, callbacks=report)
final = result.eval_info
print(f"evaluation:     {final['load']:.0f} Erlang, {final['blocking']:.2%} blocked")
print("run:", result.run_dir)

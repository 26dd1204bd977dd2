"""Trains PPO to route NSFNET, and plots its blocking against the heuristics'."""

import argparse

import vibe_rl
from vibe_rl.blocking import measure_blocking, plot_blocking

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", default="5e6", help="requests to train on")
parser.add_argument("--requests", default="3e5", help="requests to measure at each load")
parser.add_argument("--loads", nargs="+", default=[150, 200, 250, 300], help="in Erlang")
args = parser.parse_args()

# Any hyperparameter of the preset can be changed here.
settings = {"runner.total_timesteps": args.steps, "algo.ent_coef": 0.002}
run = vibe_rl.train("nsfnet_ppo", overrides=settings, progress_bar=True).run_dir

methods = ["ksp_ff", "least_spectrum", run.root]
results = measure_blocking(methods, loads=args.loads, requests=args.requests)
for result in results:
    print(f"{result.load:g} Erlang  {result.blocking:6.2%}  {result.method}")
plot_blocking(results, run.artifacts / "blocking.png")
print("plot:", run.artifacts / "blocking.png")

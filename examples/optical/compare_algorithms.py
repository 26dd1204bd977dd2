"""Trains seven algorithms on NSFNET with one budget, and ranks them with the heuristics."""

import argparse
import dataclasses

import vibe_rl
from vibe_rl.algorithms import A2CConfig, QRDQNConfig, UCBBanditConfig
from vibe_rl.blocking import measure_blocking
from vibe_rl.configs import PRESETS


def like(preset: str, kind: type | None = None, **changes: object) -> object:
    """A preset, or another algorithm with the settings that it shares with the preset's."""
    config = PRESETS[preset][1]
    if kind is None:
        return config
    names = {field.name for field in dataclasses.fields(kind)}
    shared = {name: value for name, value in vars(config.algo).items() if name in names}
    return dataclasses.replace(config, algo=kind(**shared | changes))


CONFIGS = {
    "ppo": like("nsfnet_ppo"),
    "a2c": like("nsfnet_ppo", A2CConfig, n_steps=32, normalize_advantage=False),
    "dqn": like("nsfnet_dqn"),
    "qrdqn": like("nsfnet_dqn", QRDQNConfig, n_quantiles=16),
    "q_learning": like("nsfnet_q_learning"),
    "epsilon_greedy_bandit": like("nsfnet_bandit"),
    "ucb_bandit": like("nsfnet_bandit", UCBBanditConfig, confidence=0.01),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--algorithms", nargs="+", choices=CONFIGS, default=list(CONFIGS))
parser.add_argument("--steps", default="1e6", help="requests to train on")
parser.add_argument("--requests", default="3e5", help="requests to measure")
args = parser.parse_args()

labels = {name: name for name in ("ksp_ff", "least_spectrum")}
for name in args.algorithms:
    # The measurement below takes the place of each run's own evaluation.
    runner = {"total_timesteps": args.steps, "eval_every": 0, "eval_max_steps": 100}
    settings = {"runner": runner}
    result = vibe_rl.train(CONFIGS[name], overrides=settings, progress_bar=True)
    labels[str(result.run_dir.root)] = name

for row in sorted(measure_blocking(list(labels), requests=args.requests), key=lambda r: r.blocking):
    print(f"{labels[row.method]:<22} {row.blocking:6.2%}  ({row.ci_low:.2%} to {row.ci_high:.2%})")

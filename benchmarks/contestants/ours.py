"""Prints vibe-rl's steady rate on one workload, through `vibe_rl.train` with logging on."""

import sys
import tempfile

import vibe_rl
from vibe_rl.algorithms import DQNConfig, PPOConfig
from vibe_rl.configs import TrainConfig
from vibe_rl.runner import RunnerConfig
from workloads import HIDDEN, PPO, WORKLOADS


def config(name: str) -> TrainConfig:
    work = WORKLOADS[name]
    # The peers neither evaluate nor save while they are timed. Logging keeps its default.
    runner = {"total_timesteps": work["steps"], "eval_every": 0, "checkpoint_interval": 0}
    if name.startswith("dqn"):
        algo = DQNConfig(hidden_sizes=HIDDEN, batch_size=64)
        runner |= {"buffer_size": work["buffer"], "warmup_steps": 1_000}
    else:
        sizes = {"hidden_sizes": HIDDEN, "num_envs": work["envs"], "n_steps": work["n_steps"]}
        # Rejax always clips values; SBX never does.
        algo = PPOConfig(**sizes, **PPO, clip_vf=None if name == "ppo-gym" else 0.2)
    env_id = ("gymnasium:" if name == "ppo-gym" else "") + work["env"]
    return TrainConfig(env_id, algo, RunnerConfig(**runner, plot=False))


def rate(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for row in vibe_rl.train(config(name), run_dir=folder).metrics if "sps" in row]
    first, last = rows[len(rows) // 10], rows[-1]  # The first tenth holds compiling and warm-up.
    return (last["step"] - first["step"]) / (last["wall_time"] - first["wall_time"])


if __name__ == "__main__":
    print(rate(sys.argv[1]))

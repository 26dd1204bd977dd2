"""Checks of many devices and processes that are too slow for the tests. All are on simulated CPUs.

match      how far each algorithm's weights on 4 devices are from those on 1
learning   PPO on CartPole on 4 devices, with fsdp_devices 1 and 2
memory     what each device holds of a wide PPO network and its optimiser
processes  two processes on loopback: signals, kills, resumes and Gymnasium environments
"""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from safetensors.numpy import load_file

import vibe_rl
from vibe_rl.algorithms import PPOConfig
from vibe_rl.checkpoint import list_steps
from vibe_rl.configs import TrainConfig
from vibe_rl.env import make
from vibe_rl.runner import RunnerConfig, train_ppo_multigpu

QUIET = {"runner.plot": False, "runner.eval_every": 0, "runner.checkpoint_interval": 0}
ROLLOUT = {"algo.n_steps": 16, "algo.num_envs": 8}
REPLAY = {"runner.warmup_steps": 64, "runner.buffer_size": 200, "algo.batch_size": 30}
MATCHES = [
    ("ppo", "Pendulum-v1", ROLLOUT | {"algo.recurrent": True, "algo.sequence_length": 4}),
    ("a2c", "PixelGridWorld-v0", ROLLOUT),
    ("qrdqn", "PixelGridWorld-v0", REPLAY),
    ("sac", "Pendulum-v1", REPLAY | {"algo.hidden_sizes": (32, 32)}),
    ("q_learning", "GridWorld-v0", {}),
    ("dqn", "gymnasium:CartPole-v1", REPLAY),
]


def distance(one: Any, other: Any) -> float:
    """The largest difference between the weights of two runs."""
    a, b = (load_file(Path(run, "artifacts/policy.safetensors")) for run in (one, other))
    return max(float(np.abs(a[name] - b[name]).max()) for name in a)


def match() -> None:
    for algorithm, env_id, settings in MATCHES:
        runs = []
        for devices in (1, 4):
            counts = {"runner.num_devices": devices, "runner.num_envs": 8 // devices}
            overrides = QUIET | settings | counts | {"runner.total_timesteps": 256}
            runs.append(vibe_rl.train(algorithm, env=env_id, overrides=overrides).run_dir)
        print(f"{algorithm} on {env_id}: weights differ by {distance(*runs):.1e}", flush=True)


def learning() -> None:
    for fsdp in (1, 2):
        scores = []
        for seed in range(3):
            counts = {"num_devices": 4, "fsdp_devices": fsdp, "num_envs": 4}
            settings = RunnerConfig(seed=seed, eval_every=0, checkpoint_interval=0, **counts)
            algo = PPOConfig(lr=2e-3, lr_schedule="linear")
            result = vibe_rl.train(TrainConfig("CartPole-v1", algo, settings))
            scores.append(result.evaluation.mean_return)
        print(f"fsdp_devices {fsdp}: returns {scores} after {result.steps:,} steps", flush=True)


def memory() -> None:
    algo = PPOConfig(hidden_sizes=(1024, 1024), shared_backbone=True, n_steps=32, n_epochs=2)
    for fsdp in (1, 2):
        settings = RunnerConfig(total_timesteps=20_480, num_envs=8, fsdp_devices=fsdp, eval_every=0)
        log = f"wide_{fsdp}"
        state, _ = train_ppo_multigpu(
            *make("CartPole-v1"), ppo_config=algo, runner_config=settings, run_dir=log
        )
        held = [
            f"{sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(part)) / 2**20:.2f}"
            for part in state.agent_state
        ]
        score = vibe_rl.metrics.read_metrics(Path(log, "logs/metrics.jsonl"))[-1]["eval_return"]
        print(
            f"fsdp_devices {fsdp}: MiB of weights and optimiser {held}, return {score}", flush=True
        )


@contextlib.contextmanager
def started(words: str, processes: int, devices: int) -> Iterator[list[subprocess.Popen[str]]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = (
        f" --runner.coordinator {address} --runner.num_processes {processes} --runner.process_id "
    )
    running = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "vibe_rl",
                *(words + f"{flags}{rank}" * (processes > 1)).split(),
            ],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(processes)
    ]
    try:
        yield running
    finally:
        for process in running:
            process.kill()


def command(words: str, processes: int = 2, devices: int = 1, stop: Any = None) -> None:
    """`stop` is (run, process, signal), sent once the run has a new checkpoint."""
    before = list_steps(f"{stop[0]}/checkpoints") if stop else []
    with started(words, processes, devices) as running:
        while stop and list_steps(f"{stop[0]}/checkpoints") == before:
            if running[0].poll() is not None:
                raise SystemExit(running[0].communicate()[1])
            time.sleep(0.02)
        began = time.monotonic()
        if stop:
            running[stop[1]].send_signal(stop[2])
        last = [
            process.communicate(timeout=900)[1].strip().splitlines()[-1:] for process in running
        ]
    event = f"{stop[2].name} to process {stop[1]}" if stop else words[:40]
    statuses = [process.returncode for process in running]
    print(f"{event}: exits {statuses} after {time.monotonic() - began:.1f} s; {last}", flush=True)


def processes() -> None:
    quiet = "--runner.no-plot --runner.eval_every 0"
    train = f"train cartpole_ppo {quiet} --algo.n_epochs 1 --runner.total_timesteps 3e4"
    train += " --runner.checkpoint_interval 1e3"
    command(f"{train} --run-dir whole")
    command(f"{train} --run-dir cut", stop=("cut", 1, signal.SIGTERM))
    command("resume cut", stop=("cut", 1, signal.SIGKILL))
    command("resume cut", stop=("cut", 0, signal.SIGKILL))
    command("resume cut")
    print(f"stopped three times and left alone: weights differ by {distance('cut', 'whole')}")

    train = f"train dqn --env-id gymnasium:CartPole-v1 {quiet} --runner.total_timesteps 96"
    train += " --runner.warmup_steps 64 --algo.batch_size 16 --algo.hidden_sizes 1024,1024"
    train += " --runner.checkpoint_interval 0"
    command(f"{train} --run-dir four --runner.num_envs 1 --runner.fsdp_devices 4", devices=2)
    command(f"{train} --run-dir one --runner.num_envs 4", processes=1)
    command("resume four --runner.total_timesteps 128", devices=2)
    command("resume one --runner.total_timesteps 128", processes=1)
    print(f"Gymnasium, 2 x 2 devices and 1: weights differ by {distance('four', 'one'):.1e}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (match, learning, memory, processes)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=checks)
    names = parser.parse_args().checks
    jax.config.update("jax_num_cpu_devices", 4)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in names:
            checks[name]()

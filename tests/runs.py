"""Short runs, and ways to compare them."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import vibe_rl
from vibe_rl.configs import TrainConfig
from vibe_rl.metrics import read_metrics
from vibe_rl.runner import RunnerConfig
from vibe_rl.runner.driver import drive
from vibe_rl.runner.io.outputs import Outputs
from vibe_rl.runner.plan import planned

COMMAND = [sys.executable, "-m", "vibe_rl"]
STORED = Path(__file__).parent / "stored"
_QUIET = {"eval_every": 0, "eval_episodes": 2, "checkpoint_interval": 0, "plot": False}
_SHORT = {"total_timesteps": 96, "warmup_steps": 16, "buffer_size": 256, "log_interval": 32}


def runner(**fields):
    return RunnerConfig(**_QUIET | _SHORT | fields)


def fit(env, algo, **fields):
    """Train without files. Returns the agent, its final state and the log's rows."""
    rows = []
    with planned(env, algo, runner(**fields)) as plan:
        outcome = drive(plan, Outputs(plan, None, None), [lambda _, __, new: rows.extend(new)])
    return plan.agent, jax.device_get(outcome.state.agent), rows


def train(env, algo, run_dir="run", **fields):
    if isinstance(env, str):
        return vibe_rl.train(TrainConfig(env, algo, runner(**fields)), run_dir=run_dir)
    return vibe_rl.train(TrainConfig("", algo, runner(**fields)), env=env, run_dir=run_dir)


def command(*args, **options):
    """Run vibe-rl in a process of its own."""
    words = [*COMMAND, *map(str, args)]
    return subprocess.run(words, capture_output=True, text=True, timeout=300, **options)


def column(rows, name):
    return [row[name] for row in rows if name in row]


def timeless_rows(run):
    ignored = ("wall_time", "sps")
    return [{k: v for k, v in row.items() if k not in ignored} for row in read_metrics(run)]


def leaf_bytes(tree):
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]


def stored(replay):
    return jax.tree.map(lambda x: x[: int(replay.size)], replay.data)


def contents(folder):
    """Every file under `folder`, apart from the locks."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return {path: path.read_bytes() for path in paths if path.name != ".lock"}

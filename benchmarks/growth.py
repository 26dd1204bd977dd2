"""Runs commands at a usual size and at ten times it. Exits 1 if a cost outgrows its work."""

import argparse
import contextlib
import functools
import json
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from peers import Process, timed
from vibe_rl.checkpoint import layout, manifest
from vibe_rl.run_dir import RunDir

# Little learning for each step, so that the loop around it shows.
PPO = "train ppo --algo.n_epochs 1 --algo.n_minibatches 4"
DQN = "train dqn --runner.num_envs 32 --algo.train_freq 512 --algo.gradient_steps 1"
TABLE = "train gridworld_q_learning"
LOSSES = ("actor_loss", "approx_kl", "clip_fraction", "critic_loss", "entropy", "total_loss", "lr")

PLOT_SECONDS = 10
# How far two runs of one command may differ, as a share of the whole.
TIME_NOISE, MEMORY_NOISE = 0.2, 0.05


def measured(command: str) -> Process:
    # Every process compiles, so that none gains from the one before it.
    return timed(
        sys.executable, "-m", "vibe_rl", *command.split(), JAX_ENABLE_COMPILATION_CACHE="false"
    )


def training(command: str, steps: int) -> str:
    return f"{command} --runner.total_timesteps {steps} --run-dir run"


def append_rows(log: Path, count: int) -> None:
    """As PPO logs them: nineteen episodes to a log point, and up to ten evaluations."""
    draw, step = random.Random(str(log)), 0
    with log.open("a") as file:
        for left in reversed(range(count)):
            length = draw.randrange(10, 500)
            step += length
            row = {"step": step, "wall_time": round(step / 123_456, 4)}
            if left % 20:
                row |= {
                    "episode_return": round(length * draw.random(), 4),
                    "episode_length": length,
                }
            else:
                row |= {name: round(draw.gauss(), 7) for name in LOSSES} | {"sps": 123_456.0}
            if left % max(1, count // 10) == 0:
                row |= {"eval_return": round(500 * draw.random(), 4), "eval_length": 250.0}
            file.write(json.dumps(row) + "\n")


def write_runs(configs: int, seeds: int, rows: int) -> None:
    for number in range(configs * seeds):
        run = RunDir.at(f"runs/ppo_20260101_000000-{number}").create()
        record = {"library_version": "0", "algorithm": "ppo", "env_id": "CartPole-v1"}
        algo = {"lr": 1e-5 * (1 + number // seeds)} | {f"fixed_{n}": n for n in range(30)}
        run.save_config(record | {"algo": algo, "runner": {"seed": number % seeds}})
        append_rows(run.log_path(), rows)
        run.policy_path.touch()


def environments(env_id: str, steps_each: int, count: int) -> str:
    flags = f"--env-id {env_id} --algo.num_envs {count} --algo.n_steps 32"
    return training(f"{PPO} {flags}", count * steps_each)


def buffer(size: int) -> str:
    return training(f"{DQN} --env-id CartPole-v1 --runner.buffer_size {size}", size)


def seeds(count: int) -> str:
    return training(f"{TABLE} --seeds {count} --workers 2", 20_000)


def checkpoints(count: int) -> str:
    return training(f"{TABLE} --runner.keep_period 1000", 1000 * count)


def plot(rows: int) -> str:
    write_runs(1, 1, rows)
    return "plot runs"


def compare(configs: int, seeds: int, rows: int) -> str:
    write_runs(configs, seeds, rows)
    return "compare runs --metric episode_return"


def resume(rows: int) -> str:
    """A run that was killed with `rows` in its checkpointed log, and a tenth as many after."""
    if not (trained := Path("../trained")).exists():
        measured(training(TABLE, 2000))
        Path("run").rename(trained)
    run = RunDir.at(shutil.copytree(trained, "run", symlinks=True))
    append_rows(run.log_path(), rows)
    content = manifest.read(run.latest_checkpoint)
    content["metadata"]["position"]["log_bytes"] = run.log_path().stat().st_size
    (run.latest_checkpoint / layout.MANIFEST).write_bytes(manifest.encode(content))
    append_rows(run.log_path(), rows // 10)
    return "resume run --runner.total_timesteps 4000"


Prepare = Callable[[int], str]  # Writes what a command of that size needs, and gives the command.


class Row(NamedTuple):
    unit: str
    usual: int
    prepare: Prepare
    idle: tuple[Prepare, int]  # A command of its kind with next to no work, for the fixed costs.
    memory: float | None = None  # Where it must not grow with the work: the most, over the usual.


ppo = functools.partial(training, f"{PPO} --env-id CartPole-v1")
dqn = functools.partial(training, f"{DQN} --env-id CartPole-v1")
jax_envs = functools.partial(environments, "CartPole-v1", 1024)
gymnasium_envs = functools.partial(environments, "gymnasium:CartPole-v1", 1024)
long_runs = functools.partial(compare, 2, 5)
many_seeds = functools.partial(compare, 1, rows=200)
many_configs = functools.partial(compare, seeds=2, rows=200)

ROWS = {
    "envs-jax": Row("environments", 256, jax_envs, (ppo, 4096)),
    "envs-gymnasium": Row("environments", 16, gymnasium_envs, (gymnasium_envs, 1)),
    "steps-ppo": Row("steps", 1_000_000, ppo, (ppo, 4096), memory=1.1),
    "steps-dqn": Row("steps", 1_000_000, dqn, (dqn, 4096), memory=1.1),
    "buffer": Row("transitions", 100_000, buffer, (dqn, 4096)),
    # The figures of some twenty seeds, at 4 MB each, wait for Python's garbage collector.
    "seeds": Row("seeds", 2, seeds, (checkpoints, 2), memory=1.4),
    "checkpoints": Row("kept", 20, checkpoints, (checkpoints, 2), memory=1.1),
    "plot": Row("rows", 100_000, plot, (plot, 20)),
    "resume": Row("rows", 100_000, resume, (resume, 20)),
    "compare-rows": Row("rows in each of 10 runs", 10_000, long_runs, (long_runs, 20)),
    "compare-seeds": Row("seeds", 50, many_seeds, (long_runs, 20)),
    "compare-configs": Row("configs", 20, many_configs, (long_runs, 20)),
}


@functools.cache
def cost(prepare: Prepare, size: int) -> Process:
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, contextlib.chdir(folder):
        return measured(prepare(size))


def allowed(idle: float, usual: float, noise: float) -> float:
    """The fixed cost, and ten times what the usual size adds to it."""
    return min(idle, usual) + 10 * (max(usual - idle, 0) + noise * usual)


def report(name: str) -> list[str]:
    """Print the row, and return its faults."""
    row = ROWS[name]
    idle, usual = cost(*row.idle), cost(row.prepare, row.usual)
    large = cost(row.prepare, 10 * row.usual)
    seconds = allowed(idle.seconds, usual.seconds, TIME_NOISE)
    seconds = min(seconds, PLOT_SECONDS) if name == "plot" else seconds
    megabytes = allowed(idle.peak_mb, usual.peak_mb, MEMORY_NOISE)
    megabytes = row.memory * usual.peak_mb if row.memory else megabytes
    print(
        f"| {name} | {row.usual:,} {row.unit} | {idle.seconds:.1f} | {usual.seconds:.1f} "
        f"| {large.seconds:.1f} ({seconds:.0f}) | {usual.peak_mb:,.0f} "
        f"| {large.peak_mb:,.0f} ({megabytes:,.0f}) |",
        flush=True,
    )
    over = {"time": large.seconds >= seconds, "memory": large.peak_mb >= megabytes}
    return [f"the {what} of {name}" for what, is_over in over.items() if is_over]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"There is no row {unknown[0]}. Choose from {', '.join(ROWS)}.")
    print("| Row | Usual size | Fixed s | Seconds | Tenfold (limit) | Peak MB | Tenfold (limit) |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        faults = [fault for name in names for fault in report(name)]
    if faults:
        sys.exit(f"Over the limit: {', '.join(faults)}.")


if __name__ == "__main__":
    main()

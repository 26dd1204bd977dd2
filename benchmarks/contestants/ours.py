"""Prints vibe-rl's steady rate on one workload, its gradient steps and its trained parameters.

It goes through the driver of `vibe-rl train`, with logging on.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vibe_rl.cli.start_up import starting_up
from vibe_rl.launch.jax_settings import apply_jax_settings
from vibe_rl.workers import cores
from workloads import Workload, workload


def settings(work: Workload) -> dict[str, object]:
    algo: dict[str, object] = {"hidden_sizes": list(work.hidden)}
    # The peers neither evaluate nor save while they are timed. Logging keeps its default.
    runner = {"total_timesteps": work.steps, "eval_every": 0, "checkpoint_interval": 0}
    runner |= {"log_interval": min(1_000, work.steps // 20), "eval_episodes": 1, "plot": False}
    if work.algorithm in ("ppo", "pqn"):
        algo |= {"num_envs": work.envs, "n_steps": work.n_steps, **work.ppo}
        if work.algorithm == "ppo":  # Rejax always clips values; the others never do.
            algo |= {"clip_vf": 0.2 if work.peer == "Rejax" else None}
    else:
        algo |= {"batch_size": work.batch}
        runner |= {"buffer_size": work.buffer, "warmup_steps": work.warmup}
    if work.on_gymnasium:
        runner |= {"env_processes": min(cores(), work.envs // 2) if work.shared else 1}
    env_id = ("gymnasium:" if work.on_gymnasium else "") + work.env
    return {"algorithm": work.algorithm, "env_id": env_id, "algo": algo, "runner": runner}


def main(work: Workload) -> None:
    with starting_up():
        apply_jax_settings()
        import jax

        from vibe_rl.algorithms.registry import ALGORITHMS
        from vibe_rl.configs import TrainConfig
        from vibe_rl.experiments.jobs import with_runner
        from vibe_rl.policy.policy import parts_of
        from vibe_rl.runner import RunnerConfig
        from vibe_rl.training import run_training

    given = settings(work)
    algo = ALGORITHMS[work.algorithm].config(**given["algo"])
    config = TrainConfig(given["env_id"], algo, RunnerConfig(**given["runner"]))

    def run(seed: int) -> tuple[Any, float, int]:
        updates, own = [], with_runner(config, seed=seed)
        count = [lambda step, report, rows: updates.append(int(report.metrics["updates"].sum()))]
        with tempfile.TemporaryDirectory() as folder:
            result = run_training("speed", own, folder, observers=count, bar=False)
            rows = [row for row in result.metrics if "sps" in row]
        first, last = (
            rows[len(rows) // 10],
            rows[-1],
        )  # The first tenth holds compiling and warm-up.
        rate = (last["step"] - first["step"]) / (last["wall_time"] - first["wall_time"])
        return result, rate, sum(updates)

    result, rate, updates = run(0)
    if work.seeds > 1:  # In threads, as under --seeds, with the code that the first run compiled.
        with ThreadPoolExecutor(work.seeds) as pool:
            list(pool.map(run, [0]))  # A thread computes on another device, and compiles for it.
            start = time.perf_counter()
            list(pool.map(run, range(work.seeds)))
            rate = work.seeds * work.steps / (time.perf_counter() - start)

    state = jax.eval_shape(parts_of(result.policy).agent.init, jax.random.PRNGKey(0))
    critics = getattr(getattr(state.learner, "training", None), "critics", None)
    print(rate, updates, sum(x.size for x in jax.tree.leaves((state.policy.network, critics))))


if __name__ == "__main__":
    main(workload(sys.argv[1]))

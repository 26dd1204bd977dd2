"""Prints RLtools' steady rate on one workload, its gradient steps and its trained parameters.

It has its C++ Pendulum, and neither evaluates nor logs. Its first run compiles it with g++. A
second argument chooses its BLAS: mkl, or the system's with so many threads, as in system-1.
"""

import itertools
import os
import sys
import time
from pathlib import Path
from typing import Any

from workloads import Workload, workload

PENDULUM = {"path": str(Path(__file__).parent / "rltools_pendulum"), "action_dim": 1}
OBSERVED = 3


def create(work: Workload, blas: str) -> Any:
    library, _, threads = blas.partition("-")
    if library == "system":
        os.environ |= {"RL_TOOLS_DISABLE_MKL": "1", "OPENBLAS_NUM_THREADS": threads}
    import rltools

    (width,) = set(work.hidden)
    common = {"enable_evaluation": False, "force_blas": True, "interface_name": library}
    for part in ("ACTOR", "CRITIC"):
        common |= {f"{part}_HIDDEN_DIM": width, f"{part}_NUM_LAYERS": len(work.hidden) + 1}
    if work.algorithm == "sac":
        return rltools.SAC(
            PENDULUM,
            **common,
            STEP_LIMIT=work.steps,
            EPISODE_STEP_LIMIT=200,
            N_WARMUP_STEPS=work.warmup,
            ACTOR_BATCH_SIZE=work.batch,
            CRITIC_BATCH_SIZE=work.batch,
        )
    return rltools.PPO(
        PENDULUM,
        **common,
        TOTAL_STEP_LIMIT=work.steps,
        N_ENVIRONMENTS=work.envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=work.n_steps,
        BATCH_SIZE=work.envs * work.n_steps // work.ppo["n_minibatches"],
        N_EPOCHS=work.ppo["n_epochs"],
        GAMMA=work.ppo["gamma"],
        ACTION_ENTROPY_COEFFICIENT=work.ppo["ent_coef"],
        NORMALIZE_OBSERVATIONS=work.ppo["normalize_obs"],
        OPTIMIZER_ALPHA=work.ppo["lr"],
    )


def size(work: Workload, inputs: int, outputs: int) -> int:
    sizes = [inputs, *work.hidden, outputs]
    return sum((before + 1) * after for before, after in itertools.pairwise(sizes))


def main(work: Workload, blas: str = "mkl") -> None:
    state, times = create(work, blas).State(0), [time.perf_counter()]
    while not state.step():
        times.append(time.perf_counter())
    turns, skipped = len(times) - 1, len(times) // 10
    # It reports neither count, so these follow from its settings and the turns that it took.
    if work.algorithm == "sac":
        batch, updates = 1, turns - work.warmup
        weights = size(work, OBSERVED, 2) + 2 * size(work, OBSERVED + 1, 1)
    else:
        batch = work.envs * work.n_steps
        updates = turns * work.ppo["n_epochs"] * work.ppo["n_minibatches"]
        weights = 2 * size(work, OBSERVED, 1) + 1
    print(batch * (turns - skipped) / (times[-1] - times[skipped]), updates, weights)


if __name__ == "__main__":
    main(workload(sys.argv[1]), *sys.argv[2:])

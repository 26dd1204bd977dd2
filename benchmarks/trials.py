"""Trains and scores one run after another, or several at once on a core each."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import vibe_rl
from contestants.scoring import score
from vibe_rl.accel.dispatch import dispatch_inline
from vibe_rl.env import make


class Trial(NamedTuple):
    preset: str
    env_id: str
    overrides: dict[str, Any]
    run_dir: str | None = None  # With none, the run is not kept.


class Result(NamedTuple):
    score: float
    steps: int
    seconds: float


class Remembering:
    """Acts by a policy, and carries any memory that it has."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._memory = policy, None

    def __call__(self, obs: Any) -> Any:
        action, self._memory = self._policy.step(obs, self._memory)
        return action

    def reset(self) -> None:
        self._memory = None


def run(trial: Trial) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        settings = {"env_id": trial.env_id, **trial.overrides}
        result = vibe_rl.train(trial.preset, overrides=settings, run_dir=trial.run_dir or folder)
        seconds = time.perf_counter() - start
    env = make(trial.env_id)[0]() if "NoVel" in trial.env_id else None  # Gymnasium's, masked.
    return Result(score(Remembering(result.policy), trial.env_id, env=env), result.steps, seconds)


def run_all(trials: Sequence[Trial]) -> Iterator[Result]:
    """The results in order. Each worker keeps to one core, where the system allows that."""
    context = multiprocessing.get_context("spawn")
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [None]
    free = context.Queue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, _take_core, (free,)) as pool:
        yield from pool.map(run, trials)


def _take_core(free: Any) -> None:
    if (core := free.get()) is not None:
        os.sched_setaffinity(0, {core})
    dispatch_inline()  # As the command line does.

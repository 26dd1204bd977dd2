"""Plays every method on the same requests, and counts those that it blocks."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from vibe_rl.blocking.methods import open_methods
from vibe_rl.blocking.trial import Trial
from vibe_rl.env.builtin.optical.baselines import BASELINES, DEFAULT_BASELINES
from vibe_rl.env.builtin.optical.options import OpticalParams
from vibe_rl.env.options import replace_params
from vibe_rl.errors import UsageError
from vibe_rl.options import convert

log = logging.getLogger("vibe_rl")

RUNS = 20
DEFAULT_REQUESTS = 600_000


class Blocking(NamedTuple):
    """The share of `requests` that were blocked, with its 95% confidence interval."""

    method: str
    load: float
    blocking: float
    ci_low: float
    ci_high: float
    requests: int


def measure_blocking(
    methods: Sequence[str | os.PathLike[str]] = DEFAULT_BASELINES,
    *,
    env_id: str | None = None,
    loads: Sequence[float] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    requests: int = DEFAULT_REQUESTS,
    warmup: int | None = None,
    seed: int = 0,
    encoder: Any = None,
    simulations: int = RUNS,
) -> list[Blocking]:
    """One result for each method at each load.

    Args:
        methods: Names of baselines, run directories, their parents, and policy files.
        env_id: By default the first run's environment, or else NSFNET.
        loads: In Erlang. By default the environment's own.
        env_kwargs: Options for the environment, on top of the first run's.
        requests: How many to measure, shared among the simulations.
        warmup: Requests that each simulation serves first. By default enough to fill the network.
        seed: Chooses the traffic, which is never that of a training run.
        encoder: The class of the policies' own encoder, if they have one.
        simulations: How many independent ones there are, each from an empty network.
    """
    trial = Trial.of(requests, warmup, seed, simulations)
    requested = (
        () if loads is None else convert(np.ravel(loads).tolist(), tuple[float, ...], "loads")
    )
    checked = [replace_params("the network", OpticalParams(), {"load": x}).load for x in requested]
    results = []
    for method in open_methods(method_names(methods), env_id, env_kwargs or {}, encoder):
        play = trial.player(method)
        for load in dict.fromkeys(checked or [method.params.load]):
            estimate = interval(play(load), trial.steps)
            results.append(Blocking(method.name, load, *estimate, trial.requests))
            log.info("%s at %g Erlang blocks %.2f%%.", method.name, load, 100 * estimate[0])
    return results


def method_names(methods: Any) -> list[str]:
    listed = [methods] if isinstance(methods, str | os.PathLike) else methods
    if not (names := list(dict.fromkeys(convert(name, str, "A method") for name in listed))):
        raise UsageError(f"Name a method: a run, or one of {', '.join(BASELINES)}.")
    return names


def interval(blocked: np.ndarray, requests: int) -> tuple[float, float, float]:
    """The mean and its 95% interval, from independent runs of `requests` requests each.

    Blocking comes in bursts, so a binomial interval would be too narrow. This is Student's.
    """
    shares, count = blocked / requests, len(blocked)
    if not blocked.any():  # The variance is zero, so use the rule of three.
        return 0.0, 0.0, min(3 / (count * requests), 1.0)
    mean = int(blocked.sum()) / (count * requests)
    half = float(special.stdtrit(count - 1, 0.975) * shares.std(ddof=1) / math.sqrt(count))
    return mean, max(mean - half, 0.0), min(mean + half, 1.0)

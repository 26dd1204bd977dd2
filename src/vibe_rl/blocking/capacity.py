"""Finds the load at which a method blocks a given share of requests."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from vibe_rl.blocking.measurement import DEFAULT_REQUESTS, RUNS, method_names
from vibe_rl.blocking.methods import Method, open_methods
from vibe_rl.blocking.trial import Trial
from vibe_rl.env.builtin.optical.baselines import DEFAULT_BASELINES
from vibe_rl.errors import UsageError
from vibe_rl.options import check_range, convert

log = logging.getLogger("vibe_rl")

_LEAST_BLOCKED = 100  # Requests. With fewer, the two ends of the bracket cannot be told apart.
_BRACKET = 1.06  # The ratio of the two loads between which the result is interpolated.
_LOADS = 1e-3, 1e5


class Capacity(NamedTuple):
    """The `load` at which this share of `requests` is blocked, with its 95% confidence interval."""

    method: str
    blocking: float
    load: float
    ci_low: float
    ci_high: float
    requests: int


def find_load(
    methods: Sequence[str | os.PathLike[str]] = DEFAULT_BASELINES,
    *,
    blocking: float = 0.001,
    env_id: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    requests: int = DEFAULT_REQUESTS,
    warmup: int | None = None,
    seed: int = 0,
    encoder: Any = None,
    simulations: int = RUNS,
) -> list[Capacity]:
    """For each method, the load in Erlang at which the fraction `blocking` is blocked.

    The other arguments are those of `measure_blocking`. It measures two loads on either side.
    """
    target = convert(blocking, float, "blocking")
    check_range(target, {"above": 0, "at_most": 0.9}, "blocking")
    trial, results = Trial.of(requests, warmup, seed, simulations), []
    if target * trial.requests < _LEAST_BLOCKED:
        raise UsageError(
            f"{trial.requests:,} requests are too few to find a blocking of {target:.3%}. "
            f"Measure at least {math.ceil(_LEAST_BLOCKED / target):,}."
        )
    for method in open_methods(method_names(methods), env_id, env_kwargs or {}, encoder):
        found = _search(method, trial, target)
        if found is None:
            raise UsageError(
                f"{method.name} blocks {target:.3%} at no load from {_LOADS[0]} to "
                f"{_LOADS[1]:,.0f} Erlang."
            )
        results.append(Capacity(method.name, target, *found, trial.requests))
        log.info("%s blocks %.3g%% at %.4g Erlang.", method.name, 100 * target, found[0])
    return results


def _search(method: Method, trial: Trial, target: float) -> tuple[float, float, float] | None:
    """A few simulations bisect. All of them then move the bracket until it holds the target."""
    few = trial._replace(simulations=math.ceil(_LEAST_BLOCKED / target / trial.steps))
    glance, play = few.player(method), trial.player(method)
    low, load, high = 0.0, method.params.load, math.inf
    while high > low * _BRACKET**2:
        if not _LOADS[0] <= load <= _LOADS[1]:
            return None
        low, high = (low, load) if glance(load).mean() > target * trial.steps else (load, high)
        load = 1.5 * low if high == math.inf else math.sqrt(low * high) or high / 1.5
    loads = [load / _BRACKET**0.5, load * _BRACKET**0.5]
    shares = [play(each) / trial.steps for each in loads]
    while not shares[0].mean() <= target < shares[1].mean():
        lower = shares[0].mean() > target
        load = loads[0] / _BRACKET if lower else loads[1] * _BRACKET
        if not _LOADS[0] <= load <= _LOADS[1]:
            return None
        new = play(load) / trial.steps
        loads, shares = (
            ([load, loads[0]], [new, shares[0]]) if lower else ([loads[1], load], [shares[1], new])
        )
    return crossing(loads, np.array(shares), target)


def crossing(
    loads: Sequence[float], shares: np.ndarray, target: float
) -> tuple[float, float, float]:
    """Where the logarithm of the mean of `shares` [2, simulations] passes that of `target`.

    The interval is Student's, on the jackknife over the simulations.
    """

    def at(means: np.ndarray) -> Any:
        below, above = np.log(np.maximum(means, target / 100))
        return loads[0] + (loads[1] - loads[0]) * (math.log(target) - below) / np.maximum(
            above - below, 1e-9
        )

    count, load = shares.shape[1], float(at(shares.mean(axis=1)))
    without_each = at((shares.sum(axis=1, keepdims=True) - shares) / (count - 1))
    half = float(special.stdtrit(count - 1, 0.975) * without_each.std() * math.sqrt(count - 1))
    return load, max(load - half, 0.0), load + half

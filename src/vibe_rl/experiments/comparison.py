"""From run directories to scores with intervals, for each config."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors

from vibe_rl.errors import UsageError
from vibe_rl.experiments import statistics
from vibe_rl.experiments.statistics import Estimate
from vibe_rl.metrics.jsonl import last_row
from vibe_rl.plotting.config import PlotConfig
from vibe_rl.plotting.groups import differing, group_by_config, training_settings
from vibe_rl.plotting.plot import output_path, plot_groups, read_usable
from vibe_rl.plotting.runs import Paths, Run, locate_runs, title_of
from vibe_rl.plotting.series import Series, numeric_keys, read_series
from vibe_rl.run_dir import RunDir

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENOUGH_SEEDS = 5
MAX_RUNS_IN_GROUP = 1000
_MAX_GROUPS_FOR_ALL_PAIRS = 6
_LAST_PART = 0.1


@dataclasses.dataclass(frozen=True)
class Score:
    path: Path
    seed: int | None
    step: int
    value: float


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ in nothing but the seed."""

    name: str
    settings: dict[str, Any]
    """Those that differ between the groups."""
    scores: tuple[Score, ...]
    mean: Estimate
    iqm: Estimate


@dataclasses.dataclass(frozen=True)
class Improvement:
    """The probability that a run of `group` beats a run of `over`. A tie counts half."""

    group: str
    over: str
    probability: Estimate


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns: each group's scores, and the probabilities of improvement."""

    metric: str
    lower_is_better: bool
    groups: tuple[Group, ...]
    """By environment, and then from the best interquartile mean down."""
    improvements: tuple[Improvement, ...]
    warnings: tuple[str, ...]
    _series: dict[str, dict[Run, Series]] = dataclasses.field(repr=False, compare=False)

    def plot(self, save_path: str | os.PathLike[str] | None = None) -> Figure:
        """Each group's mean of the metric against the step, in a 95% bootstrap band."""
        key = self.metric
        series = {run: one for group in self._series.values() for run, one in group.items()}
        first = next(iter(series))
        only_final = key == "eval_return" and len(series[first].x) < 2
        if only_final and "episode_return" in numeric_keys(first.log):
            key = "episode_return"
            series = read_usable(list(series), "step", key)
        groups = {
            name: kept
            for name, group in self._series.items()
            if (kept := [series[run] for run in group if run in series])
        }
        radius = 0 if key.startswith("eval_") else PlotConfig.smooth_radius
        config = PlotConfig(shaded="ci", smooth_radius=radius, title=title_of(list(series)))
        output = None if save_path is None else output_path(save_path, config)
        return plot_groups(groups, "step", key, config, output)


def compare(
    runs: Paths,
    *,
    metric: str = "eval_return",
    lower_is_better: bool = False,
    unfinished: bool = False,
) -> Comparison:
    """Group runs by config, and estimate each group's score.

    Args:
        runs: Run directories, directories above them, or JSONL files.
        metric: A key of the log. A run's score is its last value of an `eval_*` key, and its mean
            over the last tenth of the steps for any other.
        lower_is_better: For a cost, such as a blocking rate.
        unfinished: Also count runs that are still training, were interrupted, or failed.
    """
    if not isinstance(metric, str):
        raise UsageError(f"metric must be the name of a logged number, not {metric!r:.60}.")
    warnings: list[str] = []
    series = _read(locate_runs(runs), metric, unfinished, warnings)
    scores = {run: _score(run, one, metric) for run, one in series.items()}
    members = {
        name: _distinct(name, group, scores, warnings)
        for name, group in group_by_config(list(scores)).items()
    }
    settings = {name: training_settings(group[0].config) for name, group in members.items()}
    keys, sign = differing(list(settings.values())), -1 if lower_is_better else 1
    by_env: dict[str, list[Group]] = {}
    for name, group in members.items():
        own, mine = tuple(scores[run] for run in group), settings[name]
        values = [score.value for score in own]
        shown = {key: mine[key] for key in keys if key in mine}
        estimates = statistics.mean(values), statistics.interquartile_mean(values)
        env = repr(sorted(x for x in mine.items() if x[0].startswith(("env_", "eval_env_"))))
        by_env.setdefault(env, []).append(Group(name, shown, own, *estimates))
    for ranked in by_env.values():
        ranked.sort(key=lambda group: (-sign * group.iqm.value, -sign * group.mean.value))

    groups = tuple(itertools.chain(*by_env.values()))
    pairs = tuple(pair for ranked in by_env.values() for pair in _improvements(ranked, sign))
    warnings += _doubts(groups, list(by_env.values()))
    ordered = {group.name: {run: series[run] for run in members[group.name]} for group in groups}
    return Comparison(metric, lower_is_better, groups, pairs, tuple(warnings), ordered)


def _read(runs: list[Run], metric: str, unfinished: bool, warnings: list[str]) -> dict[Run, Series]:
    """The metric in each run that counts."""
    finished = {run: unfinished or _finished(run) for run in runs}
    if open_runs := [str(run.path) for run in runs if not finished[run]]:
        names = _some(open_runs)
        if len(open_runs) == len(runs):
            raise UsageError(f"No run has finished: {names}. Count them with --unfinished.")
        warnings.append(
            f"Left out {names}, which did not finish. If that is because training failed, the "
            "remaining scores flatter the config. --unfinished counts the latest scores."
        )
        runs = [run for run in runs if finished[run]]
    series = {run: one for run in runs if len((one := read_series(run.log, "step", metric)).x)}
    if not series:
        keys = ", ".join(sorted({key for run in runs for key in numeric_keys(run.log)}))
        fix = f"--metric takes one of {keys}." if keys else "The logs are empty."
        raise UsageError(f"No run has logged {metric!r:.60} with a step. {fix}")
    if lacking := [str(run.path) for run in runs if run not in series]:
        warnings.append(f"Left out {_some(lacking)}, where no row has {metric}.")
    return series


def _finished(run: Run) -> bool:
    """A log that `train` did not write counts as finished, since nothing says otherwise."""
    if "library_version" not in run.config:
        return True
    policy = RunDir.at(run.path).policy_path
    try:  # A run that is being extended still has its earlier policy. `load_policy` needs JAX.
        with safetensors.safe_open(policy, "numpy") as file:
            step = int(json.loads(file.metadata()["vibe_rl"])["origin"]["step"])
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
        return policy.exists()
    logged = last_row(run.log).get("step")
    return not (isinstance(logged, int) and logged > step)


def _score(run: Run, series: Series, metric: str) -> Score:
    end = series.x[-1]
    last = (
        slice(-1, None) if metric.startswith("eval_") else series.x >= end - abs(end) * _LAST_PART
    )
    runner = run.config.get("runner")
    seed = (runner if isinstance(runner, dict) else run.config).get("seed")
    value = float(np.average(series.y[last], weights=series.weight[last]))
    return Score(run.path, seed if type(seed) is int else None, int(end), value)


def _distinct(
    name: str, runs: list[Run], scores: dict[Run, Score], warnings: list[str]
) -> list[Run]:
    """A seed that was run again to the same score is no new evidence, and would narrow the ends."""
    kept: dict[object, Run] = {}
    for run in runs:
        score = scores[run]
        kept.setdefault(run if score.seed is None else (score.seed, score.value), run)
    if len(kept) > MAX_RUNS_IN_GROUP:
        raise UsageError(f"{name} has {len(kept):,} runs, and the limit is {MAX_RUNS_IN_GROUP:,}.")
    distinct = set(kept.values())
    if repeats := [str(run.path) for run in runs if run not in distinct]:
        warnings.append(f"Left out {_some(repeats)}, as {name} has that seed and score already.")
    return list(kept.values())


def _improvements(ranked: list[Group], sign: int) -> Iterator[Improvement]:
    pairs = itertools.combinations(ranked, 2)
    # Beyond a few groups, only the first pairs are of use: the best against each of the others.
    count = None if len(ranked) <= _MAX_GROUPS_FOR_ALL_PAIRS else len(ranked) - 1
    for pair in itertools.islice(pairs, count):
        xs, ys = ([sign * score.value for score in group.scores] for group in pair)
        probability = statistics.probability_of_improvement(xs, ys)
        yield Improvement(pair[0].name, pair[1].name, probability)


def _doubts(groups: tuple[Group, ...], by_env: list[list[Group]]) -> Iterator[str]:
    if few := [f"{g.name} has {len(g.scores)}" for g in groups if len(g.scores) < ENOUGH_SEEDS]:
        yield (
            f"Too few seeds: {_some(few)}. With fewer than {ENOUGH_SEEDS}, a bootstrap interval is "
            "far too narrow. Add some with train --seeds."
        )
    for group in groups:
        steps = sorted(score.step for score in group.scores)
        if steps[0] < steps[-1] * (1 - _LAST_PART):
            yield f"The runs of {group.name} end between steps {steps[0]:,} and {steps[-1]:,}."
    for ranked in by_env:
        ends = {group.name: max(score.step for score in group.scores) for group in ranked}
        last = max(ends.values())
        if short := [f"{name} at {n:,}" for name, n in ends.items() if n < last * (1 - _LAST_PART)]:
            yield f"The longest group ends at step {last:,}, but {_some(short)}."
    if len(by_env) > 1:
        yield "The environments differ, so only groups that share one are ranked and paired."


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")

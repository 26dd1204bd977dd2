"""`tune`: a search, the test of its winner on fresh seeds, and a config for `train`."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.flags import listing
from vibe_rl.configs.lasting import as_begun
from vibe_rl.configs.layers import dotted
from vibe_rl.configs.overrides import Resolved, flattened, override, run_name
from vibe_rl.configs.train_config import TrainConfig, holding_files
from vibe_rl.env.file_options import held_texts
from vibe_rl.errors import UsageError
from vibe_rl.experiments import records, statistics
from vibe_rl.experiments.batch import Batch, counted, open_batch
from vibe_rl.experiments.jobs import Job, Objects, RunResult, check, with_runner
from vibe_rl.experiments.records import SEARCH_FILE
from vibe_rl.experiments.reports import csv_text
from vibe_rl.experiments.tuning.checks import check_metric, check_options, with_files
from vibe_rl.experiments.tuning.space import Space, SpaceSource, read_space, space_record
from vibe_rl.experiments.tuning.trials import Rules, TrialLoop
from vibe_rl.extras import require
from vibe_rl.files import RunPath, exclusive, write_atomically
from vibe_rl.options import convert
from vibe_rl.plotting.groups import format_setting, training_settings
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import FORMAT_VERSION
from vibe_rl.runner.callbacks import Callback
from vibe_rl.runner.environment_record import warn_of_files
from vibe_rl.runner.io.recovery import check_environment

if TYPE_CHECKING:
    from vibe_rl.experiments.tuning.study import Trial

log = logging.getLogger("vibe_rl")

MAX_TRIALS = 100_000


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """While other processes are still at work on a shared search, it is only the best so far."""

    run_dir: RunDir
    trials: tuple["Trial", ...]
    best: "Trial | None"
    """None if no trial is complete."""
    config: TrainConfig | None
    """The best trial's."""
    test: tuple[RunResult, ...] = ()
    """That config on fresh seeds."""
    test_score: statistics.Estimate | None = None
    """The mean of those that did not fail."""

    @property
    def config_path(self) -> Path:
        """The file that holds the best trial's config."""
        return self.run_dir / "best.yaml"


def tune(
    config: TrainConfig | str,
    trials: int = 20,
    *,
    space: SpaceSource = None,
    seeds: int = 3,
    test_seeds: int = 5,
    prune: bool = True,
    metric: str = "eval_return",
    lower_is_better: bool = False,
    run_dir: RunPath = None,
    storage: str | None = None,
    study_name: str | None = None,
    workers: int | None = None,
    ray: str | bool | None = None,
    env: Any = None,
    eval_env: Any = None,
    encoder: Any = None,
    callbacks: Callback | Sequence[Callback] = (),
    progress_bar: bool = False,
) -> SearchResult:
    """Search with Optuna until there are `trials` trials. The same `run_dir` continues a search.

    A trial whose environment or callbacks raise an exception fails, and its traceback is logged.
    The fifth such trial in a row stops the search with its exception.

    Args:
        config: A `TrainConfig`, or a preset's name. It gives whatever is not searched.
        space: A YAML file, or a dict such as `{"algo.lr": {"low": 1e-5, "high": 1e-2, "log": True},
            "algo.n_steps": [32, 128]}`. The default is the algorithm's own.
        seeds: The runs in a trial. Its score is the mean of their final `metric`.
        test_seeds: The runs of the winner, on seeds that no trial used.
        prune: End a trial that is below the median at a quarter or a half of the budget.
        storage: A database URL, through which several processes share the study `study_name`.
        workers, ray, env, eval_env, encoder, callbacks: As for `train_seeds`.
    """
    require("tune", "tune")
    from vibe_rl.experiments.tuning import study as studies

    config, objects = Objects(env, eval_env, encoder, callbacks).applied(config)
    records.check_place(run_dir, SEARCH_FILE)
    earlier: dict[str, Any] = {}
    if run_dir is not None and Path(run_dir, SEARCH_FILE).exists():
        # The study knows whether its metric may still change.
        earlier = records.stored_search(RunDir.at(run_dir)) | {"metric": metric}
    stored = earlier.get("config", {})
    config = holding_files(_searchable(config), stored)
    config = override(config, as_begun(vars(config.algo), stored), scale=False)
    counts = counted(trials, "trials", high=MAX_TRIALS), counted(seeds, "seeds")
    rules = Rules(config, objects, *counts, convert(prune, bool, "prune"), metric)
    test_seeds, dimensions = counted(test_seeds, "test_seeds", low=0), read_space(space, config)
    checked = check(config, objects)
    dimensions, files = with_files(dimensions, config, stored.get("env_files", {}))
    checked.record["env_files"] = held_texts(
        [*config.env_kwargs.values(), *config.eval_env_kwargs.values(), *files]
    )
    check_metric(metric, config, objects)
    check_options(dimensions, config, objects)
    search = {
        "space": space_record(dimensions),
        "seeds": rules.seeds,
        "prune": rules.prune,
        "metric": metric,
        "lower_is_better": convert(lower_is_better, bool, "lower_is_better"),
        "study_name": convert(study_name or run_name(config), str, "study_name"),
        "shared": storage is not None,  # Not the URL, which may hold a password.
        "config": checked.record,
    }
    if earlier:
        studies.check_same(_identity(earlier), _identity(search), f"The search {run_dir}")
        check_environment(stored, checked.record, run_dir)
        warn_of_files(stored.get("environment", {}), checked.record["environment"])

    name, shared = f"{run_name(config)}_tune", storage is not None
    with (
        records.new_parent(name, run_dir, shared=shared) as parent,
        contextlib.ExitStack() as stack,
    ):

        def opened(url: str) -> studies.Study:
            parts = search["study_name"], _identity(search), dimensions, flattened(config)
            database = stack.enter_context(studies.open_storage(url))
            study = studies.Study(database, *parts, alone=storage is None)
            return stack.enter_context(contextlib.closing(study))

        study = None if storage is None else opened(convert(storage, str, "storage"))
        sample = Job(config, RunDir.at(""), objects)
        with open_batch(checked, sample, workers=workers, ray=ray, bar=progress_bar) as batch:
            if study is None:
                stack.enter_context(exclusive(parent))
                study = opened(studies.sqlite_url(parent / "study.db"))
            more = {"trials": rules.trials, "test_seeds": test_seeds}
            records.write_record(parent / SEARCH_FILE, more | search)
            batch.how_to_resume = records.how_to_resume(parent, checked.record)
            batch.how_to_resume += " --storage URL" * shared
            log.info("Searching in %s, with %d seed(s) a trial:", parent, rules.seeds)
            _describe(dimensions, config)

            def so_far() -> SearchResult:
                best = study.best()
                winner = None if best is None else override(config, best.settings, scale=False)
                result = SearchResult(parent, tuple(study.trials()), best, winner)
                _write_files(result, list(dimensions), checked.record["encoder"])
                return result

            TrialLoop(study, batch, rules, parent / "trials", so_far).run()
            return _tested(so_far(), batch, rules, test_seeds)


def _describe(dimensions: Space, config: TrainConfig) -> None:
    given = flattened(config)
    for key, one in dimensions.items():
        lacking = key in given and not one.holds(given[key])
        note = f", which leaves out the config's {format_setting(given[key])}" if lacking else ""
        log.info("  %s %s%s", key, one, note)


def _searchable(config: TrainConfig) -> TrainConfig:
    if config.runner.checkpoint_dir:
        raise UsageError(
            "A search keeps checkpoints in its directory. Unset runner.checkpoint_dir."
        )
    if config.runner.overwrite:
        raise UsageError(
            "A search is never replaced. Unset runner.overwrite, and name a new place."
        )
    return with_runner(config, resume=False)


def _identity(search: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides what a trial's score means, under flat keys."""
    identity = {f"space.{key}": value for key, value in search["space"].items()}
    names = ("seeds", "prune", "metric", "lower_is_better", "study_name", "shared")
    identity |= {name: search[name] for name in names} | training_settings(search["config"])
    identity["runner.seed"] = dotted(search["config"]).get("runner.seed")
    return json.loads(json.dumps(identity))  # So that a tuple equals the list it was saved as.


def _write_files(result: SearchResult, keys: list[str], encoder: str | None) -> None:
    rows: list[list[Any]] = [["trial", "state", "score", *keys, "error", "format_version"]]
    for trial in result.trials:
        values = map(trial.settings.get, keys)
        rows.append([trial.number, trial.state, trial.score, *values, trial.error, FORMAT_VERSION])
    write_atomically(result.run_dir / "trials.csv", csv_text(rows).encode())
    if result.best is None or result.config is None:
        return
    origins = dict.fromkeys(("algorithm", *flattened(result.config)), "")
    origins |= dict.fromkeys(keys, f"from trial {result.best.number}")
    text = listing(Resolved(algorithm_of(result.config.algo).name, result.config, origins))
    lines = [f"format_version: {FORMAT_VERSION}"]
    lines += [f"encoder: {json.dumps(encoder)}"] if encoder else []
    lines += [line.removesuffix("# ").rstrip() for line in text.split("\n")]
    write_atomically(result.config_path, "\n".join(lines).encode())


def _tested(result: SearchResult, batch: Batch, rules: Rules, count: int) -> SearchResult:
    """The best of many noisy scores is too good, so the winner is scored again on other seeds."""
    if running := sum(trial.state == "running" for trial in result.trials):
        log.info("Other processes have %d trial(s) left. The last one tests the winner.", running)
        return result
    if result.best is None or result.config is None or not count:
        return result
    folder, first = result.run_dir / f"test/trial_{result.best.number}", result.config.runner.seed
    jobs = [
        Job(
            with_runner(result.config, seed=seed), RunDir.at(folder / f"seed_{seed}"), rules.objects
        )
        for seed in range(first + rules.seeds, first + rules.seeds + count)
    ]
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(exclusive(folder))
        except UsageError:
            log.info("Another process is testing the winner, in %s.", folder)
            return result
        log.info("Testing trial %d on %d fresh seed(s).", result.best.number, count)
        outcomes = batch.run_all(jobs, count * result.config.runner.total_timesteps)
    runs = [_test_result(*pair, rules.metric) for pair in zip(jobs, outcomes, strict=True)]
    scores = [run.evaluation[rules.metric] for run in runs if not run.error]
    score = statistics.mean(scores) if scores else None
    return dataclasses.replace(result, test=tuple(runs), test_score=score)


def _test_result(job: Job, outcome: RunResult | BaseException, metric: str) -> RunResult:
    exception = None
    if isinstance(outcome, BaseException):
        exception, outcome = outcome, job.failed(outcome)
    elif not outcome.error and metric not in outcome.evaluation:
        outcome = dataclasses.replace(outcome, error=f"Its evaluation gave no {metric}.")
    if outcome.error:
        log.warning("Test seed %d failed. %s", outcome.seed, outcome.error, exc_info=exception)
    return outcome

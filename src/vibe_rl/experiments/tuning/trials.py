"""Runs a search's trials. Each pauses twice on its way, where the study may prune it."""

import dataclasses
import logging
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from vibe_rl.checkpoint import layout
from vibe_rl.configs.overrides import override
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.experiments.batch import Batch
from vibe_rl.experiments.jobs import Job, Objects, RunResult, check, in_a_line, quietly, with_runner
from vibe_rl.plotting.groups import format_setting
from vibe_rl.run_dir import RunDir

if TYPE_CHECKING:
    from vibe_rl.experiments.tuning.study import Claim, Study

log = logging.getLogger("vibe_rl")

# Percentages of the budget. Pausing by checkpoint keeps every decision in this process, so a
# worker needs no way to the storage.
_PAUSES = (25, 50)
# So many exceptions in a row are not down to the settings, and must not use up the trials.
MAX_RAISING_TRIALS = 5


@dataclasses.dataclass(frozen=True)
class Rules:
    """How a search scores its trials."""

    config: TrainConfig
    objects: Objects
    trials: int
    seeds: int
    prune: bool
    metric: str


@dataclasses.dataclass
class _Open:
    claim: "Claim"
    stage: int  # The index of the next pause, or their number on the last stretch.
    jobs: list[Job] = dataclasses.field(default_factory=list)
    results: dict[RunDir, RunResult] = dataclasses.field(default_factory=dict)
    exception: BaseException | None = None


class TrialLoop:
    def __init__(
        self, study: "Study", batch: Batch, rules: Rules, folder: Path, record: Callable[[], object]
    ) -> None:
        """`record` is called as each trial ends."""
        self._study, self._batch, self._rules, self._folder = study, batch, rules, folder
        self._record = record
        self._pauses = _PAUSES if rules.prune else ()
        self._open: dict[Path, _Open] = {}
        self._progress = self._summary()
        self._raised = 0  # How many of the latest trials raised an exception.

    def run(self) -> None:
        """Until no trial is left for this process."""
        self._fill()
        while self._open:
            ended = self._batch.finished()
            for job, outcome in ended:
                trial = self._open[job.run.root.parent]
                if isinstance(outcome, BaseException):
                    trial.exception, outcome = outcome, job.failed(outcome)
                trial.results[job.run] = outcome
                if len(trial.results) == len(trial.jobs):
                    self._score(trial)
            if ended:
                self._fill()
            self._study.show_life()
            self._batch.show(*self._progress)

    def _fill(self) -> None:
        rules = self._rules
        while self._batch.has_room and (claim := self._study.claim(self._folder, rules.trials)):
            if (earlier := self._study.end_if_duplicate(claim)) is not None:
                log.info(
                    "Trial %d has the settings of trial %d, and its result.", claim.number, earlier
                )
                continue
            self._open[claim.directory] = trial = _Open(claim, claim.reported)
            try:
                config = override(rules.config, claim.settings, scale=False)
                with quietly(claim.directory):
                    check(config, rules.objects)
            except UsageError as error:  # Each value is allowed, but not with the others.
                self._end(trial, None, str(error))
                continue
            except Exception as error:  # The check builds the environment.
                trial.exception = error
                self._end(trial, None, in_a_line(error))
                continue
            for seed in range(config.runner.seed, config.runner.seed + rules.seeds):
                # Each pause evaluates. More would only cost time, and a checkpoint at each best.
                own = with_runner(config, seed=seed, eval_every=0, plot=False, video=False)
                run = RunDir.at(claim.directory / f"seed_{seed}")
                trial.jobs.append(Job(own, run, rules.objects))
            if claim.should_prune:
                self._end(trial, None, note="was pruned")
            else:
                self._advance(trial)

    def _advance(self, trial: _Open) -> None:
        for job in trial.jobs:
            earlier = trial.results.get(job.run)
            if earlier is None or earlier.steps >= (self._pause(job, trial.stage - 1) or 0):
                trial.results.pop(job.run, None)  # Otherwise it ended before its last pause.
                self._batch.submit(dataclasses.replace(job, pause_at=self._pause(job, trial.stage)))
        if len(trial.results) == len(trial.jobs):
            self._score(trial)

    def _pause(self, job: Job, stage: int) -> int | None:
        if stage >= len(self._pauses):
            return None
        runner = job.config.runner
        step = runner.total_timesteps * self._pauses[stage] // 100
        return max(1, round(step / runner.log_interval)) * runner.log_interval

    def _score(self, trial: _Open) -> None:
        results = [trial.results[job.run] for job in trial.jobs]
        if failed := next((result for result in results if result.error), None):
            return self._end(trial, None, f"Seed {failed.seed}: {failed.error}")
        metric = self._rules.metric
        if lacking := next((result for result in results if metric not in result.evaluation), None):
            found = any(metric in result.evaluation for result in results)
            if not found and self._study.give_up_metric():
                raise UsageError(
                    f"An evaluation gives no {metric:.60}. Repeat the command with one of "
                    f"{', '.join(lacking.evaluation)}."
                )
            return self._end(trial, None, f"Seed {lacking.seed}: Its evaluation gave no {metric}.")
        score = statistics.fmean(result.evaluation[metric] for result in results)
        if trial.stage >= len(self._pauses):
            return self._end(trial, score)
        if self._study.report(trial.claim, self._pauses[trial.stage], score):
            note = f"was pruned at {self._pauses[trial.stage]}% with {score:.4g}"
            return self._end(trial, None, note=note)
        trial.stage += 1
        return self._advance(trial)

    def _end(
        self, trial: _Open, score: float | None, error: str | None = None, note: str = ""
    ) -> None:
        claim = trial.claim
        self._study.end(claim, score, error)
        del self._open[claim.directory]
        for job in trial.jobs:  # Replay makes them large. The log and the policies stay.
            layout.clear(job.run.checkpoints)
        settings = " ".join(
            f"{key}={format_setting(value)}" for key, value in claim.settings.items()
        )
        if error:
            words = "Trial %d failed | %s | %s"
            log.warning(words, claim.number, settings, error, exc_info=trial.exception)
        else:
            log.info("Trial %d %s | %s", claim.number, note or f"scored {score:.4g}", settings)
        self._record()
        self._progress = self._summary()
        self._raised = 0 if trial.exception is None else self._raised + 1
        if trial.exception is not None and self._raised >= MAX_RAISING_TRIALS:
            log.error(
                "%d trials in a row raised an exception. Once that is mended, continue with: %s",
                self._raised,
                self._batch.how_to_resume,
            )
            raise trial.exception

    def _summary(self) -> tuple[float, str]:
        ended = sum(trial.state != "running" for trial in self._study.trials())
        best, total = self._study.best(), self._rules.trials
        return ended / total, f"{ended} of {total} trials" + (
            f", best {best.score:.4g}" if best else ""
        )

"""A search's trials in Optuna's storage, and which process is at work on each."""

import contextlib
import dataclasses
import datetime
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from vibe_rl.errors import StorageError, UsageError
from vibe_rl.experiments.tuning.space import Space, grid
from vibe_rl.files import exclusive

FORMAT_VERSION = 1
SECONDS_UNTIL_LOST = 300  # Without a sign of life from a trial whose directory is elsewhere.

_SECONDS_BETWEEN_SIGNS = 30
_RANDOM_TRIALS = 6
_UNPRUNED_TRIALS = 4


@dataclasses.dataclass(frozen=True)
class Trial:
    number: int
    state: str  # complete, pruned, failed or running.
    score: float | None  # The mean over its seeds, at the end or where it was pruned.
    settings: dict[str, Any]
    error: str | None = None


@dataclasses.dataclass(frozen=True)
class Claim:
    """A trial that this process has taken. It holds the lock on the trial's directory."""

    number: int
    directory: Path
    settings: dict[str, Any]
    reported: int  # How many scores it had reported by then.
    should_prune: bool  # Whether the last of them prunes it, which a kill kept from happening.


def sqlite_url(path: Path) -> str:
    """By way of a file URI, which can spell a name that is not UTF-8."""
    uri = path.absolute().as_uri()
    return sqlalchemy.URL.create("sqlite", database=uri, query={"uri": "true"}).render_as_string()


@contextlib.contextmanager
def open_storage(url: str) -> Iterator[optuna.storages.RDBStorage]:
    """No message repeats the URL's password."""
    try:
        shown = sqlalchemy.make_url(url).set(query={}).render_as_string(hide_password=True)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise UsageError(
            "storage is a database URL, such as sqlite:///study.db or postgresql://host/name."
        ) from None
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, verbosity)
        storage = _connect(url, shown)
        stack.callback(storage.engine.dispose)
        stack.callback(storage.remove_session)
        try:
            yield storage
        except (optuna.exceptions.StorageInternalError, sqlalchemy.exc.DBAPIError) as error:
            raise StorageError(
                f"The storage {shown} failed: {_reason(error)}. Repeat the command to continue."
            ) from error


class Study:
    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        name: str,
        identity: dict[str, Any],
        space: Space,
        start: dict[str, Any],
        *,
        alone: bool,
    ) -> None:
        """`identity` is what all who share it must agree on. `start` are the config's values."""
        self._storage, self._space, self._alone = storage, space, alone
        self._seed, self._sign = identity["runner.seed"], -1 if identity["lower_is_better"] else 1
        self._study = study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize" if self._sign > 0 else "minimize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=_UNPRUNED_TRIALS),
            load_if_exists=True,
        )
        self._id = storage.get_study_id_from_name(name)
        self._held: dict[int, tuple[optuna.Trial, contextlib.ExitStack]] = {}
        self._last_sign = time.monotonic()

        identity = {"format_version": FORMAT_VERSION, **identity}
        if "vibe_rl" not in study.user_attrs and not study.trials:
            study.set_user_attr("vibe_rl", identity)
        before = study.user_attrs.get("vibe_rl", {})
        if free := "metric" in before and before["metric"] is None:
            before["metric"] = identity["metric"]
        check_same(before, identity, f"The study {name}")
        if free:
            study.set_user_attr("vibe_rl", before)
        if not study.trials:
            first = {key: one.nearest(start.get(key)) for key, one in space.items()}
            study.enqueue_trial(first, skip_if_exists=True)

    def claim(self, folder: Path, total: int) -> Claim | None:
        """A trial whose process has died, or else a new one while there are fewer than `total`."""
        for frozen in self._frozen(TrialState.RUNNING):
            directory = folder / f"trial_{frozen.number}"
            # Where the directory is here, its lock tells at once whether anyone is at work.
            lost = self._alone or directory.exists() or _silence(frozen) > SECONDS_UNTIL_LOST
            if lost and frozen.number not in self._held:
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(
                    self._id, frozen.number
                )
                if claim := self._take(optuna.Trial(self._study, trial_id), folder, total):
                    return claim
        while len(self.trials()) < total:
            if claim := self._take(self._study.ask(), folder, total):
                return claim
        return None

    def report(self, claim: Claim, percent: int, score: float) -> bool:
        """Note the score at a share of the budget, and say whether it is below the median there."""
        trial = self._held[claim.number][0]
        with _unless_finished():
            trial.report(score, percent)
            return trial.should_prune()
        return True

    def end(self, claim: Claim, score: float | None = None, error: str | None = None) -> None:
        """With no score, it was pruned."""
        trial, lock = self._held.pop(claim.number)
        with lock, _unless_finished():
            if error:
                # Optuna's sampler learns nothing from its FAIL, and would go back to such places.
                trial.set_user_attr("error", error)
            state = TrialState.PRUNED if score is None else TrialState.COMPLETE
            self._study.tell(trial, score, state, skip_if_finished=True)

    def end_if_duplicate(self, claim: Claim) -> int | None:
        """End it as an earlier trial of the same settings ended, if any did, and give its number.

        Trials share their seeds, so training it would only give the same scores again.
        """
        trial = self._held[claim.number][0]
        for duplicate in self._frozen(TrialState.COMPLETE, TrialState.PRUNED):
            if duplicate.params == trial.params and not claim.reported:
                for percent, score in duplicate.intermediate_values.items():
                    self.report(claim, percent, score)
                final = duplicate.value if duplicate.state == TrialState.COMPLETE else None
                self.end(claim, final, duplicate.user_attrs.get("error"))
                return duplicate.number
        return None

    def give_up_metric(self) -> bool:
        """Let the next command choose another metric, unless a trial has a score on this one."""
        if any(t.intermediate_values or t.value is not None for t in self._frozen(*TrialState)):
            return False
        self._study.set_user_attr("vibe_rl", self._study.user_attrs["vibe_rl"] | {"metric": None})
        return True

    def show_life(self) -> None:
        if not self._alone and time.monotonic() - self._last_sign > _SECONDS_BETWEEN_SIGNS:
            self._last_sign = time.monotonic()
            for trial, _ in self._held.values():
                with _unless_finished():
                    trial.set_user_attr("alive", time.time())

    def close(self) -> None:
        """Let go of unfinished trials, for whoever continues the search."""
        while self._held:
            self._held.popitem()[1][1].close()

    def trials(self) -> list[Trial]:
        started = (state for state in TrialState if state != TrialState.WAITING)
        return [self._summary(frozen) for frozen in self._frozen(*started)]

    def best(self) -> Trial | None:
        """Of equal scores, as where many trials solve the task, the one that learned soonest."""

        def rank(frozen: FrozenTrial) -> tuple[float, float]:
            on_the_way = sum(frozen.intermediate_values.values())
            return self._sign * (frozen.value or 0.0), self._sign * on_the_way

        complete = self._frozen(TrialState.COMPLETE)
        return self._summary(max(complete, key=rank)) if complete else None

    def _frozen(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states)

    def _take(self, trial: optuna.Trial, folder: Path, total: int) -> Claim | None:
        directory, lock = folder / f"trial_{trial.number}", contextlib.ExitStack()
        try:
            lock.enter_context(exclusive(directory))
        except UsageError as error:
            if error.__cause__ is not None:  # It cannot be written, which is not just "in use".
                raise
            return None
        with lock, _unless_finished():  # Its owner may have ended it just before letting go.
            trial.set_user_attr("alive", time.time())
            # One seed for the whole search would draw the same settings again after a restart.
            seed = int(np.random.SeedSequence([self._seed, trial.number]).generate_state(1)[0])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # constant_liar is experimental in Optuna 4.
                self._study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
                )
                if untried := self._untried(trial.number, total):
                    fixed = dict(zip(self._space, untried[seed % len(untried)], strict=True))
                    sampler = self._study.sampler
                    self._study.sampler = optuna.samplers.PartialFixedSampler(fixed, sampler)
            settings = {key: one.suggest(trial, key) for key, one in self._space.items()}
            mine = next(t for t in self._frozen(*TrialState) if t.number == trial.number)
            reported, should_prune = len(mine.intermediate_values), trial.should_prune()
            self._held[trial.number] = trial, lock.pop_all()
            return Claim(trial.number, directory, settings, reported, should_prune)
        return None

    def _untried(self, number: int, total: int) -> list[tuple[Any, ...]]:
        """TPE repeats itself among few choices, and may never get to some of them."""
        combinations = grid(self._space)
        if len(combinations) > total and number >= _RANDOM_TRIALS:
            return []
        tried = {tuple(map(t.params.get, self._space)) for t in self._frozen(*TrialState)}
        return [one for one in combinations if one not in tried]

    def _summary(self, frozen: FrozenTrial) -> Trial:
        error = frozen.user_attrs.get("error")
        failed = error or frozen.state == TrialState.FAIL
        settings = {key: self._space[key].value_of(value) for key, value in frozen.params.items()}
        state = "failed" if failed else frozen.state.name.lower()
        return Trial(frozen.number, state, None if failed else frozen.value, settings, error)


def check_same(before: dict[str, Any], now: dict[str, Any], subject: str) -> None:
    """Scores from other settings, seeds or budgets would not compare with those in the study."""
    if not before:
        raise UsageError(f"{subject} was not made by vibe-rl. Choose another --study-name.")
    for key in (
        *before,
        *(
            key
            for key in now
            if key.startswith(("space.", "env_kwargs.", "env_wrappers", "eval_env_"))
        ),
    ):
        if before.get(key) != now.get(key):
            was, new = (json.dumps(side.get(key)) for side in (before, now))
            raise UsageError(
                f"{subject} has other settings: {key} was {was:.100} and is now {new:.100}. Change "
                "it back, or start another search with its own --run-dir or --study-name."
            )


def _connect(url: str, shown: str) -> optuna.storages.RDBStorage:
    for pause in (0.2, 1.0, None):
        try:
            return optuna.storages.RDBStorage(url)
        except (sqlalchemy.exc.SQLAlchemyError, ImportError, RuntimeError) as error:
            reason = _reason(error)
            # Processes that start together race to create the tables.
            raced = any(word in reason.lower() for word in ("exists", "unique", "duplicate"))
            if pause is None or not raced:
                raise UsageError(f"Cannot open the storage {shown}: {reason}.") from None
            time.sleep(pause)
    raise AssertionError


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".")[:200]


def _unless_finished() -> contextlib.AbstractContextManager[None]:
    """Another process may have taken the trial for lost, and finished it first."""
    return contextlib.suppress(getattr(optuna.exceptions, "UpdateFinishedTrialError", RuntimeError))


def _silence(frozen: FrozenTrial) -> float:
    started = frozen.datetime_start or datetime.datetime.now()
    return time.time() - frozen.user_attrs.get("alive", started.timestamp())

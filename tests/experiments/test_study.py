"""Two `Study` objects on one real SQLite file stand for two processes."""

import contextlib
from pathlib import Path

import optuna
import pytest

from vibe_rl.errors import UsageError
from vibe_rl.experiments.tuning import study as studies
from vibe_rl.experiments.tuning.space import Choice, Range

SPACE = {"algo.lr": Range(1e-4, 1.0, log=True)}
HERE, THERE = Path("here"), Path("there")


@pytest.fixture
def join():
    with contextlib.ExitStack() as stack:
        storage = stack.enter_context(studies.open_storage(studies.sqlite_url(Path("a?b %.db"))))

        def join(name="s", space=SPACE, **changes):
            identity = {"runner.seed": 0, "lower_is_better": False} | changes
            study = studies.Study(storage, name, identity, space, {"algo.lr": 0.1}, alone=False)
            return stack.enter_context(contextlib.closing(study))

        join.storage = storage
        yield join


def test_processes_share_the_trials_and_take_over_those_of_a_dead_one(join):
    first, second = join(), join()
    assert [path.name for path in Path().iterdir()] == ["a?b %.db"]
    mine, yours = first.claim(HERE, 3), second.claim(HERE, 3)
    assert (mine.number, mine.settings, yours.number) == (0, {"algo.lr": 0.1}, 1)
    first.report(mine, 25, 1.0)
    first.close()
    adopted = second.claim(HERE, 3)
    assert (adopted.number, adopted.settings, adopted.reported) == (0, mine.settings, 1)
    assert not adopted.should_prune
    last = join().claim(HERE, 3)
    assert last.number == 2 and last.settings not in (mine.settings, yours.settings)
    assert second.claim(HERE, 3) is None


def test_a_trial_on_another_disk_is_taken_over_only_after_a_silence(join, monkeypatch):
    first, second = join(), join()
    mine = first.claim(THERE, 1)
    assert second.claim(HERE, 1) is None
    monkeypatch.setattr(studies, "SECONDS_UNTIL_LOST", 0)
    second.end(second.claim(HERE, 1), 5.0)
    assert first.report(mine, 25, 9.0)  # It was only slow, and is told to give up.
    first.end(mine)
    assert [(trial.state, trial.score) for trial in first.trials()] == [("complete", 5)]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_median_prunes_and_a_tie_goes_to_the_faster_learner(join, sign):
    study = join(lower_is_better=sign < 0)
    for early, final in [(1, 9), (4, 9), (3, 9), (8, 8)]:
        claim = study.claim(HERE, 9)
        assert not study.report(claim, 25, sign * early)
        study.end(claim, sign * final)
    assert study.best().number == 1
    assert [study.report(study.claim(HERE, 9), 25, sign * x) for x in (3.4, 3.6)] == [True, False]
    study.close()
    assert [study.claim(HERE, 9).should_prune for _ in range(2)] == [True, False]


def test_a_study_with_other_settings_is_not_joined(join):
    join(seeds=3)
    with pytest.raises(UsageError, match="seeds was 3 and is now 2"):
        join(seeds=2)
    optuna.create_study(storage=join.storage, study_name="theirs").ask()
    with pytest.raises(UsageError, match="not made by vibe-rl"):
        join("theirs")


def test_every_combination_of_choices_is_tried_before_any_is_repeated(join):
    study = join(space={"algo.lr": Choice((0.1, 0.2, 0.3, 0.4)), "a": Choice((None, (8, 8)))})
    claims = [study.claim(HERE, 9) for _ in range(9)]
    assert claims[0].settings == {"algo.lr": 0.1, "a": None}
    assert len({tuple(claim.settings.values()) for claim in claims[:8]}) == 8


def test_a_metric_can_be_given_up_only_until_it_has_a_score(join):
    first = join(metric="eval_wrong")
    with pytest.raises(UsageError, match="metric was"):
        join(metric="eval_right")
    assert first.give_up_metric()
    second = join(metric="eval_right")
    second.report(second.claim(HERE, 1), 25, 0.0)
    assert not second.give_up_metric()
    with pytest.raises(UsageError, match='metric was "eval_right"'):
        join(metric="eval_wrong")


def test_a_storage_that_cannot_be_opened_is_named_without_its_password():
    with pytest.raises(UsageError) as caught, studies.open_storage("nosuch://me:hush@localhost/db"):
        pass
    assert "nosuch://me:***@localhost/db" in str(caught.value)
    assert "hush" not in str(caught.value)

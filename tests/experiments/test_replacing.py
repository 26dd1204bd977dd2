"""An overwrite of several runs keeps the old ones until the new ones have trained."""

from pathlib import Path

import pytest

from runs import contents, runner, timeless_rows
from vibe_rl.algorithms import QLearningConfig
from vibe_rl.configs import TrainConfig
from vibe_rl.experiments import train_many, train_seeds
from vibe_rl.experiments.jobs import with_runner
from vibe_rl.run_dir import RunDir

SETTINGS = runner(total_timesteps=800, num_envs=8, log_interval=200)
OLD = TrainConfig("GridWorld-v0", QLearningConfig(), SETTINGS)
NEW = with_runner(OLD, overwrite=True, total_timesteps=1600)


def failing(monkeypatch):
    def advance(*args):
        raise ConnectionError("the simulator has gone")

    monkeypatch.setattr("vibe_rl.runner.collect.compiled.CompiledCollector.advance", advance)


def fail_late(point):
    if point.step >= 400:
        raise ConnectionError("the simulator has gone")


@pytest.mark.parametrize("place", [None, "elsewhere"])
def test_seeds_that_fail_at_once_leave_the_old_ones(place, monkeypatch):
    train_seeds(with_runner(OLD, checkpoint_dir=place), 2, run_dir="p")
    before = contents(".")
    failing(monkeypatch)
    with pytest.raises(ConnectionError):
        train_seeds(with_runner(NEW, checkpoint_dir=place, seed=1), 2, run_dir="p")
    assert contents(".") == before


def test_many_runs_that_fail_at_once_leave_the_old_ones(monkeypatch):
    train_many({"a": OLD, "b": OLD})
    before = contents(".")
    failing(monkeypatch)
    with pytest.raises(ConnectionError):
        train_many({"a": NEW, "b": NEW})
    assert contents(".") == before


def test_old_seeds_wait_until_a_resume_has_finished_the_new_ones():
    train_seeds(OLD, 3, run_dir="p")
    dropped = timeless_rows("p/seed_2")
    with pytest.raises(ConnectionError):
        train_seeds(NEW, 2, run_dir="p", callbacks=fail_late)
    assert timeless_rows("p/seed_2/.replaced-1") == dropped
    assert Path("p/.replaced-1/seeds.json").exists()

    results = train_seeds(with_runner(NEW, overwrite=False, resume=True), 2, run_dir="p")
    assert [result.steps for result in results] == [1600, 1600]
    assert not list(Path().rglob(".replaced*"))
    assert not RunDir.at("p/seed_2").has_run()

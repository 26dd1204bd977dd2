"""A FUSION run keeps its schedules and files through every way of repeating or resuming it."""

import json
from pathlib import Path

import pytest

import vibe_rl
from runs import column, contents, timeless_rows
from vibe_rl.cli import main
from vibe_rl.configs import cli
from vibe_rl.errors import UsageError
from vibe_rl.fusion import train_rl_agent
from vibe_rl.run_dir import RunDir

DECAY = {"epsilon_start": 0.8, "epsilon_end": 0.3, "decay_rate": 0.5}
HALVING = [0.8, 0.4, 0.2, 0.1]


def epsilons(run):
    return column(timeless_rows(run), "epsilon")


def test_train_follows_the_schedules_of_the_run_that_it_repeats_or_resumes(ini, caplog):
    train_rl_agent(ini(**DECAY), run_dir="run")
    vibe_rl.train("run/config.json", run_dir="again")
    assert epsilons("again") == epsilons("run") == HALVING

    config = cli(["--config", "again"])
    assert "A config holds no schedules" in caplog.text
    longer = {"runner.resume": True, "runner.total_timesteps": 80}
    vibe_rl.train(config, overrides=longer, run_dir="again")
    assert epsilons("again") == [*HALVING, 0.05]

    before = contents(".")
    with pytest.raises(UsageError, match="already holds a run"):
        vibe_rl.train(config, run_dir="again")
    assert contents(".") == before
    vibe_rl.train(config, overrides={"runner.overwrite": True}, run_dir="again")
    assert not Path("again/schedules.json").exists()


@pytest.mark.slow
def test_a_parent_holds_files_from_flags_and_is_not_changed_by_a_refusal(ini, capsys):
    ring = Path("ring.txt").read_text()
    line = ["train", "--config", ini(n_trials=2, **DECAY), "--env-kwargs", "topology=ring.txt"]
    line += ["--run-dir", "all"]
    assert main(line) == 0
    before = contents("all")
    for more in (["--runner.checkpoint_dir", "wrong"], ["--runner.total_timesteps", "32"]):
        assert main([*line, "--runner.resume", *more]) == 2
        assert main(["resume", "all", *more]) == 2
    Path("ring.txt").write_text(ring.replace("500", "5000"))
    assert main([*line, "--runner.resume"]) == 2
    assert "changed file: ring.txt" in capsys.readouterr().err
    assert contents("all") == before

    Path("ring.txt").unlink()
    second = RunDir.at("all/erlang_20_trial_2")
    rows = timeless_rows(second)
    second.clear()  # As if it had not begun.
    assert main(["resume", "all"]) == 0
    assert timeless_rows(second) == rows
    assert json.loads(second.config_path.read_text())["env_files"] == {"ring.txt": ring}


def test_an_overwrite_of_several_runs_keeps_them_until_it_has_trained(ini, monkeypatch):
    path = ini(erlang_stop=30, **DECAY)
    train = ["train", "--config", str(path), "--run-dir", "p"]
    assert main(train) == 0
    before = contents(".")

    def advance(*args):
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr("vibe_rl.runner.collect.compiled.CompiledCollector.advance", advance)
        main([*train, "--runner.overwrite"])
    assert contents(".") == before
    assert main([*train, "--runner.overwrite"]) == 0
    assert epsilons("p/erlang_30_trial_1") == HALVING
    assert not list(Path().rglob(".replaced*"))

import csv
import os
import signal
from pathlib import Path

import optuna
import pytest

from runs import contents, timeless_rows
from vibe_rl.cli import main
from vibe_rl.configs import PRESETS, cli
from vibe_rl.configs.overrides import override
from vibe_rl.env import make, register, registry
from vibe_rl.errors import Interrupted, UsageError
from vibe_rl.experiments import tune
from vibe_rl.experiments.tuning import checks as search_checks
from vibe_rl.experiments.tuning import trials
from vibe_rl.metrics import read_metrics
from vibe_rl.runner.compile import programs

SETTINGS = {"runner.total_timesteps": 8000, "runner.log_interval": 2000, "runner.eval_every": 0}
SETTINGS |= {
    "runner.checkpoint_interval": 0,
    "runner.plot": False,
    "algo.epsilon_decay_steps": 1000,
}
CONFIG = override(PRESETS["gridworld_q_learning"][1], SETTINGS)


def test_a_search_prunes_survives_a_bad_trial_and_tests_its_winner(capsys):
    space = {"algo.gamma": {"low": 0, "high": 1}, "algo.max_table_size": [10_000_000, 1]}
    first = tune(CONFIG, 1, space=space, seeds=1, test_seeds=0, run_dir="s", study_name="x")
    assert first.best.settings == {"algo.gamma": 0.95, "algo.max_table_size": 10_000_000}
    compiled = set(programs._recent)

    # Without a discount the goal stays unseen, and one cell cannot hold the table.
    study = optuna.load_study(study_name="x", storage="sqlite:///s/study.db")
    for gamma, size in [(0.9, 10**7), (0.8, 10**7), (0.7, 10**7), (0.0, 10**7), (0.9, 1)]:
        study.enqueue_trial({"algo.gamma": gamma, "algo.max_table_size": size})
    result = tune(
        CONFIG, 6, space=space, seeds=1, test_seeds=2, run_dir="s", study_name="x", workers=1
    )
    assert set(programs._recent) == compiled
    with Path("s/trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["state"] for row in rows] == [*["complete"] * 4, "pruned", "failed"]
    assert "max_table_size" in rows[5]["error"]
    assert read_metrics("s/trials/trial_4/seed_0")[-1]["step"] == 2000
    assert not list(Path("s/trials").glob("*/*/checkpoints/step_*"))

    assert [run.seed for run in result.test] == [1, 2]
    assert result.test_score.value == pytest.approx(0.93)
    assert cli(["--config", str(result.config_path)]) == result.config
    assert result.config.algo.gamma == result.best.settings["algo.gamma"]

    before = contents("s/trials")
    study.enqueue_trial(result.best.settings)  # A repeat costs no training, and does not win.
    assert main(["resume", "s", "--trials", "7"]) == 0
    summary = f"trials: 5 complete, 1 pruned, 1 failed\nbest:   trial {result.best.number},"
    assert summary in capsys.readouterr().out
    assert main(["tune", "gridworld_q_learning", "--run-dir", "s"]) == 2
    assert "The search s has other settings" in capsys.readouterr().err
    assert contents("s/trials") == before


def test_a_stopped_search_continues_its_open_trial_and_repeats_none():
    def stop_in_the_second_trial(point):
        if point.config.lr != CONFIG.algo.lr and point.step == 4000:
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"seeds": 1, "test_seeds": 0, "workers": 1, "storage": "sqlite:///shared.db"}
    with pytest.raises(Interrupted, match="vibe-rl resume s --storage URL"):
        tune(CONFIG, 3, run_dir="s", callbacks=stop_in_the_second_trial, **options)
    done, started = contents("s/trials/trial_0"), read_metrics("s/trials/trial_1/seed_0")
    assert not Path("s/trials/trial_2").exists()
    assert "0,complete" in Path("s/trials.csv").read_text() and Path("s/best.yaml").exists()

    assert main(["resume", "s"]) == 2
    assert main(["resume", "s", "--storage", options["storage"], "--workers", "1"]) == 0
    assert contents("s/trials/trial_0") == done
    assert read_metrics("s/trials/trial_1/seed_0")[: len(started)] == started
    whole = tune(CONFIG, 3, run_dir="whole", **options | {"storage": None})
    assert len({trial.settings["algo.lr"] for trial in whole.trials}) == 3
    assert Path("s/trials.csv").read_text() == Path("whole/trials.csv").read_text()
    assert timeless_rows("s/trials/trial_1/seed_0") == timeless_rows("whole/trials/trial_1/seed_0")


def test_an_exception_fails_its_trial_or_test_seed_and_keeps_its_traceback(caplog):
    def explode(point):
        if point.config.lr == 0.5 or Path("s/test").exists():
            raise RuntimeError("The simulator blew up.\nAt length.")

    options = {"seeds": 1, "test_seeds": 1, "prune": False, "workers": 1, "callbacks": explode}
    result = tune(CONFIG, 2, space={"algo.lr": [0.5, 0.9]}, run_dir="s", **options)
    assert [(trial.state, trial.error) for trial in result.trials] == [
        ("failed", "Seed 0: RuntimeError: The simulator blew up."),
        ("complete", None),
    ]
    assert (result.test[0].error, result.test_score) == (
        "RuntimeError: The simulator blew up.",
        None,
    )
    assert caplog.text.count(", in explode") == 2


def test_exceptions_in_a_row_stop_the_search_until_they_are_mended(monkeypatch, caplog):
    def build(wind=1.0):
        if wind < 0.9:
            raise KeyError("mine")
        return type(make("GridWorld-v0")[0])()

    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.setattr(trials, "MAX_RAISING_TRIALS", 2)
    register("Windy-v0", build)
    config = override(CONFIG, {"env_id": "Windy-v0"})
    with pytest.raises(KeyError, match="mine"):
        tune(config, space={"env_kwargs.wind": [0.1, 0.2]})
    assert list(Path().iterdir()) == []
    with pytest.raises(KeyError, match="mine"):
        tune(config, space={"env_kwargs.wind": {"low": 0.0, "high": 0.9}}, run_dir="s")
    assert Path("s/trials.csv").read_text().count(",failed,") == 2
    assert "continue with: vibe-rl resume s" in caplog.text


def test_a_metric_that_shows_to_be_wrong_late_is_corrected_in_place(monkeypatch, caplog):
    monkeypatch.setattr(search_checks, "_from_info", lambda *_: None)  # As for Gymnasium's.
    options = {"space": {"algo.lr": [0.5]}, "seeds": 1, "test_seeds": 0, "run_dir": "s"}
    caplog.set_level("INFO", "vibe_rl")
    with pytest.raises(UsageError, match="Repeat the command with one of eval_return"):
        tune(CONFIG, 1, metric="eval_cost", **options)
    assert "algo.lr one of 0.5, which leaves out the config's 0.3" in caplog.text
    assert tune(CONFIG, 1, metric="eval_length", **options).best.score == 8
    before = Path("s/search.json").read_text()
    with pytest.raises(UsageError, match='metric was "eval_length"'):
        tune(CONFIG, 1, **options)
    assert Path("s/search.json").read_text() == before


@pytest.mark.parametrize("env", [None, make("GridWorld-v0")])
def test_an_option_that_would_not_reach_the_environment_is_refused(env):
    with pytest.raises(UsageError, match=r"The space has env_kwargs\.wind"):
        tune(CONFIG, space={"env_kwargs.wind": [1, 2]}, env=env)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--trials 0", "trials must be from 1 to 100,000"),
        ("--seeds two", "seeds must be a whole number"),
        ("--workers -1", "workers must be from 1"),
        ("--space absent.yaml", "absent.yaml"),
        ("--metric loss", "like eval_return"),
        ("--metric eval_retrun", "Did you mean eval_return?"),
        ("--metric eval_blocking", "Use one of eval_return, eval_return_std, eval_length"),
        ("--storage study.db", "storage is a database URL"),
        ("--storage sqlite:///absent/study.db", "Cannot open the storage"),
        ("--runner.overwrite", "never replaced"),
        ("--runner.checkpoint_dir c", "Unset runner.checkpoint_dir"),
        ("--env-id Pendulum-v1", "Use ppo"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(args, message, capsys):
    assert main(["tune", "gridworld_q_learning", *args.split()]) == 2
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []

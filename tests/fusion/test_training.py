"""The commands, `train_rl_agent` and `workflow_runner.run`."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

import vibe_rl
from runs import STORED, column, contents, timeless_rows
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.fusion import (
    BlockingRateCallback,
    EpisodicRewardCallback,
    LearnRateEntCallback,
    UnifiedSimEnv,
    create_environment,
    load_config,
    run_train,
    train_rl_agent,
    workflow_runner,
)
from vibe_rl.fusion.settings.schedules import HELD, Scheduler
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir, find_runs
from vibe_rl.sb3 import BaseCallback, CheckpointCallback, DummyVecEnv, Monitor

DECAY = {"epsilon_start": 0.8, "epsilon_end": 0.3, "decay_rate": 0.5}


def signal_at(monkeypatch, step, spared=0):
    """Send SIGTERM to one run when it reaches `step`, after `spared` others have passed it."""
    original, seen = Scheduler.__call__, []

    def call(self, point):
        original(self, point)
        seen.append(point.step)
        if point.step == step and seen.count(step) == spared + 1:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Scheduler, "__call__", call)


def test_the_module_runs_as_a_program(ini):
    words = [sys.executable, "-m", "vibe_rl.fusion.run_train", "--config", ini(), "--print-config"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0
    assert done.stderr.splitlines()[1:] == [
        "  Without effect on this epsilon_greedy_bandit run: erlang_step, phi."
    ]
    assert "env_kwargs.k_paths: 2 " in done.stdout


@pytest.mark.slow
def test_a_run_for_each_load_and_trial_stands_alone_and_all_resume(ini, capsys, monkeypatch):
    ini(erlang_stop=30, n_trials=2, **DECAY)
    signal_at(monkeypatch, 32, spared=1)
    assert run_train.main(["--config", "config.ini", "--run-dir", "all"]) == 128 + signal.SIGTERM
    out, err = capsys.readouterr()
    assert out.count("blocking:") == 1
    assert "resume all itself" in err
    assert "SimEnv is deprecated" in err
    before = contents("all")
    assert main(["train", "--config", "config.ini", "--run-dir", "all"]) == 2
    assert contents("all") == before

    for name in ("config.ini", "ring.txt"):
        Path(name).unlink()
    assert main(["resume", "all"]) == 0
    runs = {run.root.name: run for run in find_runs("all")}
    assert sorted(runs) == [f"erlang_{load}_trial_{n}" for load in (20, 30) for n in (1, 2)]
    for name, run in runs.items():
        rows = timeless_rows(run)
        assert column(rows, "load") == [float(name.split("_")[1])] * 4
        assert column(rows, "epsilon") == [0.8, 0.4, 0.2, 0.1]
        assert all(0 < blocking < 1 for blocking in column(rows, "blocking"))
    first, second = (timeless_rows(runs[f"erlang_20_trial_{n}"]) for n in (1, 2))
    assert first != second
    assert main(["train", "--config", "all/erlang_20_trial_2", "--run-dir", "again"]) == 0
    assert timeless_rows("again") == second  # Although that one was stopped and resumed.


def test_stored_runs_go_on_with_their_plan_and_schedules():
    shutil.copytree(STORED / "fusion_v1", "all")  # One run was stopped, and one has not begun.
    begun = read_metrics("all/erlang_20_trial_1")
    assert main(["resume", "all"]) == 0
    assert read_metrics("all/erlang_20_trial_1")[: len(begun)] == begun
    for trial in (1, 2):
        assert column(timeless_rows(f"all/erlang_20_trial_{trial}"), "epsilon") == [
            0.8,
            0.4,
            0.2,
            0.1,
        ]


@pytest.mark.slow
def test_ppos_schedules_take_effect_and_survive_a_resume(ini, capsys, monkeypatch):
    ini(path_algorithm="ppo", alpha_start=0.5, alpha_end=0.01, use_unified_env=True, **DECAY)
    Path("ppo.yml").write_text(
        "SimEnv:\n  learning_rate: 0.05\n  n_steps: 16\n  batch_size: 16\n  n_epochs: 1\n"
        '  policy_kwargs: "dict(net_arch=[6])"\n'
    )
    (whole,) = train_rl_agent("config.ini", {"hyperparams_path": "ppo.yml"}, run_dir="whole")
    assert column(whole.metrics, "lr") == pytest.approx([0.05, 0.04, 0.03, 0.02])
    rows = [row for row in whole.metrics if "entropy" in row]
    weights = [(r["actor_loss"] + r["critic_loss"] - r["total_loss"]) / r["entropy"] for r in rows]
    assert weights == pytest.approx([0.8, 0.4, 0.3, 0.3], abs=0.02)
    assert column(rows, "ent_coef") == [0.8, 0.4, 0.3, 0.3]

    signal_at(monkeypatch, 16)
    command = ["train", "--config", "config.ini", "--config", "ppo.yml", "--run-dir", "cut"]
    assert main(command) == 128 + signal.SIGTERM
    assert "deprecated" not in capsys.readouterr().err
    assert main([*command, "--runner.resume", "--alpha_end", "0"]) == 2
    assert "other schedules" in capsys.readouterr().err
    assert main(["resume", "cut"]) == 0
    assert timeless_rows("cut") == timeless_rows("whole")
    assert main(["resume", "cut", "--runner.total_timesteps", "96"]) == 0
    assert column(timeless_rows("cut"), "lr")[4:] == pytest.approx([0.01, 0.01])


def test_schedules_of_a_replaced_or_newer_run_are_not_followed(ini, capsys):
    train_rl_agent(ini(**DECAY), run_dir="run")
    stored = json.loads(Path("run/schedules.json").read_text())
    Path("run/schedules.json").write_text(json.dumps(stored | {"format_version": 2}))
    assert main(["resume", "run"]) == 2
    assert "Upgrade" in capsys.readouterr().err
    Path("run/schedules.json").write_text(json.dumps(stored | {"run": "another"}))
    assert main(["resume", "run", "--runner.total_timesteps", "96"]) == 0
    assert column(timeless_rows("run"), "epsilon")[4:] == [0.05, 0.05]


@pytest.mark.slow
def test_optimize_hyperparameters_searches(ini, capsys):
    ini(optimize_hyperparameters=True, optuna_trials=2, run_id="../mine")
    shared = ["--algo.epsilon_decay_steps", str(HELD)]  # The program of the other tests.
    assert main(["train", "--config", "config.ini", *shared]) == 0
    (search,) = Path("runs").iterdir()
    assert search.name.startswith("mine_")
    assert len((search / "trials.csv").read_text().splitlines()) == 3
    assert f"{search / 'best.yaml'}" in capsys.readouterr().out


def test_the_workflow_runner_compiles_and_serves_the_standard_callbacks(ini):
    env, sim_dict, callbacks = create_environment(ini(n_trials=2, **DECAY), use_unified_env=True)
    blocking, trial = BlockingRateCallback(), optuna.create_study().ask()
    env.step = None  # A compiled run never calls it.
    total = workflow_runner.run(
        env=env, sim_dict=sim_dict, callback_list=[callbacks, blocking], trial=trial, run_dir="a"
    )
    rewards = callbacks.callbacks[0].episode_rewards
    logged = [timeless_rows(f"a/erlang_20_trial_{n}") for n in (1, 2)]
    assert rewards.tolist() == column(logged[0] + logged[1], "episode_return")
    assert total == rewards.sum() / 2
    assert rewards == pytest.approx(16 * (1 - 11 * np.array(blocking.blocking_rates)))
    assert trial.study.trials[0].intermediate_values[8] == rewards.mean()
    obs, info = env.reset(seed=0)
    assert info["action_mask"][vibe_rl.load_policy("a/erlang_20_trial_1")(obs, info["action_mask"])]

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=100))
    with pytest.raises(optuna.TrialPruned):
        workflow_runner.run(env, trial=study.ask())


class Counting(BaseCallback):
    def __init__(self, limit):
        super().__init__()
        self.blocked, self.limit = [], limit

    def _on_step(self):
        self.blocked += [info["blocked"] for info in self.locals["infos"]]
        self.logger.record("custom/blocked", sum(self.blocked))
        return self.num_timesteps < self.limit


def test_the_workflow_runner_steps_wrappers_and_custom_callbacks(ini):
    sim_dict, counting, rewards = load_config(ini()), Counting(limit=32), EpisodicRewardCallback()
    env = UnifiedSimEnv(sim_dict, custom_callback=counting)
    total = workflow_runner.run(
        env, {"s1": sim_dict}, [rewards, LearnRateEntCallback()], run_dir="a"
    )
    assert len(counting.blocked) == 32
    assert total == rewards.episode_rewards.sum() == 32 - 11 * sum(counting.blocked)
    assert column(timeless_rows("a"), "custom/blocked")[-1] == sum(counting.blocked)
    assert RunDir.at("a").policy_path.is_file()

    monitor = Monitor(UnifiedSimEnv(sim_dict))
    total = workflow_runner.run(DummyVecEnv([lambda: monitor]), sim_dict, run_dir="b")
    assert total == sum(monitor.get_episode_rewards()[:4])
    with pytest.raises(UsageError, match="needs no CheckpointCallback"):
        workflow_runner.run(env, sim_dict, CheckpointCallback(10, "saved"))
    with pytest.raises(UsageError, match="reads paths_cong, which env does not observe"):
        workflow_runner.run(monitor, sim_dict | {"algo.obs_keys": "paths_cong"})

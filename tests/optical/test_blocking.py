"""`vibe-rl blocking`, against queueing theory and on trained runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import vibe_rl
from vibe_rl.blocking import Blocking, measure_blocking, plot_blocking
from vibe_rl.blocking.measurement import interval
from vibe_rl.blocking.methods import open_methods
from vibe_rl.cli import main

# One shared link, on which five requests fit: Erlang's loss system.
LINK = {"topology": [["a", "b", 10]], "shared_fibre": True, "num_slots": 10, "rates": [25]}
LINK |= {"k_paths": 2, "truncate_holding": False, "observation": "source", "max_steps": 50}


def erlang_b(load, servers):
    return stats.poisson(load).pmf(servers) / stats.poisson(load).cdf(servers)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"env_id": "Optical-NSFNET-v0", "env_kwargs": LINK | {"load": 4, "start_load": 1}}
    settings |= {"runner.total_timesteps": 1600, "runner.plot": False, "runner.eval_every": 0}
    folder = tmp_path_factory.mktemp("optical") / "run"
    return vibe_rl.train("ucb_bandit", overrides=settings, run_dir=folder)


def test_training_logs_blocking_under_a_load_that_rises(run):
    episodes = [row for row in run.metrics if "episode_return" in row]
    loads = [row["load"] for row in episodes]
    assert loads == sorted(loads)
    assert (loads[0], loads[-1]) == (pytest.approx(1 + 3 * 49 / 200), 4)
    assert all(0 <= row["blocking"] <= 1 for row in episodes)
    assert run.metrics[-1]["eval_load"] == 4
    assert 0.05 < run.metrics[-1]["eval_blocking"] < 0.4


def test_a_run_and_a_baseline_meet_the_same_traffic_and_erlangs_formula(run, capsys):
    args = f"--methods ksp_ff {run.run_dir} --loads 2 4 --requests 6e4 --warmup 100 --json --plot"
    assert main(["blocking", *args.split()]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert list(rows[0]) == ["method", "load", "blocking", "ci_low", "ci_high", "requests"]
    assert [row.pop("method") for row in rows] == ["ksp_ff"] * 2 + [str(run.run_dir)] * 2
    assert rows[:2] == rows[2:]  # With one real path, the mask leaves no choice.
    for row, load in zip(rows, (2, 4), strict=False):
        assert (row["load"], row["requests"]) == (load, 60_000)
        assert row["blocking"] == pytest.approx(erlang_b(load, 5), abs=0.008)
        assert row["ci_low"] < row["blocking"] < row["ci_high"] < row["blocking"] + 0.01
    assert Path("blocking.png").read_bytes().startswith(b"\x89PNG")


def test_a_parent_stands_for_its_runs_and_an_idle_option_is_named(run, caplog):
    seeds = [str(Path("seeds", f"seed_{n}")) for n in (2, 10)]
    for seed in seeds:
        shutil.copytree(run.run_dir.root, seed)
    methods = open_methods(["sp_ff", "seeds", seeds[0]], None, {"warmup_requests": 5}, None)
    assert [method.name for method in methods] == ["sp_ff", *seeds]
    assert "warmup_requests has no effect" in caplog.text


def test_a_table_that_is_too_large_names_the_keys_that_fit(capsys):
    assert main(["train", "q_learning", "--env-id", "Optical-NSFNET-v0"]) == 2
    assert capsys.readouterr().err.endswith("--algo.obs_keys destination,source\n")


def test_nsfnet_blocks_as_published():
    [result] = measure_blocking(["ksp_ff"], requests=40_000, warmup=600)
    assert (result.load, result.blocking) == (250, pytest.approx(0.05, abs=0.005))


def test_the_interval_is_students():
    blocked = np.array([40, 55, 47, 61, 38])
    expected = stats.ttest_1samp(blocked / 1000, 0).confidence_interval()
    assert interval(blocked, 1000) == pytest.approx((0.0482, *expected))
    assert interval(0 * blocked, 1000) == (0, 0, 3 / 5000)


def test_a_name_is_drawn_as_text_and_a_zero_stays_in_view():
    results = [Blocking("_$x^$", 1, 0, 0, 0.001, 9), Blocking("_$x^$", 2, 0.5, 0.4, 0.6, 9)]
    axes = plot_blocking(results).axes[0]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_$x^$"]
    assert (axes.get_yscale(), axes.lines[0].get_ydata().tolist()) == ("linear", [0, 50])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--methods ksp", "'ksp' is neither a run, a policy file nor a baseline"),
        ("--env-id CartPole-v1", "not an optical network"),
        ("--loads 100 -5", "load of the network must be at least"),
        ("--requests 3", "requests must be from 20"),
        ("--plot out.txt", "suffix of out.txt"),
        ("--methods RUN --env-kwargs k_paths=3", "action space"),
        ("--methods RUN --env-id Optical-NSFNET-v0 --env-kwargs observation=obs_1", "destination"),
    ],
)
def test_mistakes_are_refused(run, args, message, capsys):
    assert main(["blocking", *args.replace("RUN", str(run.run_dir)).split()]) == 2
    assert message in capsys.readouterr().err

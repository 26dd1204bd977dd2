import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy

from vibe_rl.cli import main
from vibe_rl.experiments import compare
from vibe_rl.run_dir import RunDir


def write(parent, scores, *, finished=True, first_seed=0, rows=(), lr=0.1, **config):
    for seed, score in enumerate(scores, first_seed):
        run = RunDir.at(f"{parent}/seed_{seed}").create()
        runner = {"seed": seed, "log_interval": 10 + seed}
        base = {"library_version": "0", "algorithm": "ppo", "env_id": "A-v0", "runner": runner}
        run.save_config(base | {"algo": {"lr": lr, "gamma": 0.9}} | config)
        log = [{"step": 50, "eval_return": -1}, *rows, {"step": 100, "eval_return": score}]
        run.log_path().write_text("".join(json.dumps(row) + "\n" for row in log))
        if finished:
            run.policy_path.touch()


def printed(capsys, *args):
    assert main(["compare", *args, "--no-plot"]) == 0
    return capsys.readouterr().out


def test_runs_are_grouped_by_config_wherever_they_are(capsys):
    write("runs/slow", [1, 2, 3, 4, 5])
    write("runs/fast", [3, 4, 5], lr=0.5)
    write("elsewhere/fast_20260101_120000", [6, 100], lr=0.5, first_seed=3)
    record = json.loads(printed(capsys, "runs", "--json", "elsewhere"))
    fast, slow = record["groups"]
    assert (fast["name"], fast["settings"]) == ("fast", {"algo.lr": 0.5})
    assert (fast["mean"]["value"], fast["iqm"]["value"], slow["iqm"]["value"]) == (23.6, 5, 3)
    assert slow["scores"][1] == {"path": "runs/slow/seed_1", "seed": 1, "step": 100, "value": 2}
    (pair,) = record["improvements"]
    # 2.5 + 3.5 + 4.5 + 5 + 5 of 25 pairs.
    assert (pair["group"], pair["over"], pair["probability"]["value"]) == ("fast", "slow", 0.82)
    assert (record["warnings"], record["format_version"]) == ([], 1)
    assert "fast   5      100    23.60 [" in printed(capsys, "runs", "elsewhere")


def test_a_cost_ranks_the_other_way_and_other_metrics_average_the_last_tenth():
    rows = [{"step": 10, "episode_cost": 99}, {"step": 91, "episode_cost": 1}]
    write("a", [0], rows=[*rows, {"step": 99, "episode_cost": 5, "episodes": 3}])
    write("b", [0], rows=rows, lr=0.2)
    found = compare(["a", "b"], metric="episode_cost", lower_is_better=True)
    assert [(group.name, group.mean.value) for group in found.groups] == [("b", 1), ("a", 4)]
    assert found.improvements[0].probability.value == 1


def test_what_would_mislead_is_left_out_or_pointed_out(capsys):
    write("runs/a", [1, 2])
    write("runs/again", [1])
    write("runs/crashed", [0], first_seed=7, finished=False)
    write("runs/other", [9], env_id="B-v0")
    found = compare("runs")
    assert [len(group.scores) for group in found.groups] == [2, 1]
    assert found.improvements == ()
    starts = "Left out runs/crashed/", "Left out runs/again/", "Too few seeds", "The environments"
    assert all(map(str.startswith, found.warnings, starts)) and len(found.warnings) == 4
    assert len(compare("runs", unfinished=True).groups[0].scores) == 3
    assert main(["compare", "runs", "--json", "--no-plot"]) == 0
    assert "Too few seeds" in capsys.readouterr().err


def test_an_interrupted_extension_is_unfinished_and_a_short_group_is_pointed_out():
    write("runs/long", [1, 2])
    for seed, step in enumerate([100, 50]):
        header = {"vibe_rl": json.dumps({"origin": {"step": step}})}
        safetensors.numpy.save_file({}, RunDir.at(f"runs/long/seed_{seed}").policy_path, header)
    write("runs/pruned", [3], lr=0.2)
    RunDir.at("runs/pruned/seed_0").log_path().write_text('{"step": 25, "eval_return": 3}\n')
    first, _, last = compare("runs").warnings
    assert first.startswith("Left out runs/long/seed_1, which did not finish")
    assert last == "The longest group ends at step 100, but pruned at 25."


def test_plot_says_when_a_curve_mixes_configs(capsys):
    write("runs/a", [1, 2])
    write("runs/b", [3], lr=0.2)
    for args, mixed in [("runs", True), ("runs/a", False)]:
        assert main(["plot", args, "--y-key", "eval_return", "--dpi", "20"]) == 0
        assert ("differ in algo.lr. --group-by config" in capsys.readouterr().err) == mixed


def test_groups_without_a_directory_of_their_own_are_named_by_their_settings():
    for at, lr in enumerate([0.1, 0.2]):
        write(f"runs/ppo_20260101_12000{at}", [at], lr=lr)
    write("runs/q", [5], algorithm="dqn", algo={"tau": 1})
    groups = compare("runs").groups
    assert [group.name for group in groups] == ["q", "ppo lr=0.2", "ppo lr=0.1"]
    assert groups[0].settings == {"algorithm": "dqn"}


def test_groups_evaluated_on_different_environments_are_not_paired():
    write("runs/easy", [8, 9])
    write("runs/hard", [1, 2], eval_env_id="B-v0")
    write("runs/harder", [0, 1], eval_env_id="B-v0", lr=0.5)
    assert [(pair.group, pair.over) for pair in compare("runs").improvements] == [
        ("hard", "harder")
    ]


def test_of_many_groups_only_the_best_is_paired():
    for at in range(7):
        write(f"runs/g{at}", [at], lr=at)
    assert [(pair.group, pair.over) for pair in compare("runs").improvements] == [
        ("g6", f"g{at}") for at in range(5, -1, -1)
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a"])
def test_a_name_like_a_formula_stays_text_in_csv(name, capsys):
    write(name, [-2, -4], env_kwargs={"=key": "=value"})
    write("plain", [-9], lr=0.2, env_kwargs={"=key": -1})
    first, second = csv.DictReader(io.StringIO(printed(capsys, "--csv", "./" + name, "plain")))
    assert (first["group"], first["env_kwargs.=key"]) == (f"'{name}", "'=value")
    assert first["runs"] == f"'{name}/seed_0; {name}/seed_1"
    assert (first["mean"], second["env_kwargs.=key"], second["mean_low"]) == ("-3.0", "-1", "")


def test_names_stay_text_in_markdown_and_in_a_terminal(capsys):
    write("a|*b*_<i>[1](x)\x1b[31m\n", [1])
    row = printed(capsys, ".", "--markdown").splitlines()[4]
    assert row.startswith(r"| a\|\*b\*\_\<i\>[1]\(x)\\x1b[31m\\n | 1 |")
    assert r"[1](x)\x1b[31m\n  1" in printed(capsys, ".")


def test_files_and_curves_are_written_without_jax():
    write("runs/a", [0, 3, 9])
    program = "import sys, vibe_rl.cli as c; s = c.main(); sys.exit(s or 'jax' in sys.modules)"
    args = ["compare", "runs", "-o", "t.MD", "-o", "out/t.csv", "-o", "t.json"]
    subprocess.run([sys.executable, "-c", program, *args], check=True, capture_output=True)
    assert "| a | 3 | 100 | 4.00 [0.00, 9.00] |" in Path("t.MD").read_text()
    assert Path("out/t.csv").read_text().startswith("group,metric,")
    assert json.loads(Path("t.json").read_text())["groups"][0]["name"] == "a"
    assert Path("runs/artifacts/comparison.png").read_bytes().startswith(b"\x89PNG")

    axes = compare("runs").plot().axes[0]
    assert axes.lines[0].get_xydata().tolist() == [[50, -1], [100, 4]]
    band = axes.collections[0].get_paths()[0].vertices
    assert sorted({y for x, y in band if x == 100}) == [0, 9]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "required: RUN"),
        ("absent", "absent does not exist"),
        ("a --metric eval_retrun", "--metric takes one of eval_return, step."),
        ("a -o t.xlsx", "ends in one of .txt, .md, .csv, .json"),
        ("a -o t.csv --plot c.docx", "png, pdf"),
        ("a --json --csv", "not allowed with"),
        ("open", "--unfinished"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(args, message, capsys):
    write("a", [1])
    write("open", [1], finished=False)
    before = set(Path().rglob("*"))
    assert main(["compare", *args.split()]) == 2
    assert message in capsys.readouterr().err
    assert set(Path().rglob("*")) == before

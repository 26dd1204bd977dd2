"""The examples and the notebook run, with small budgets."""

import re
import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples" / "optical"


@pytest.fixture(autouse=True)
def short_measurements(monkeypatch):
    monkeypatch.setenv("VIBE_RL_RUNNER__EVAL_EPISODES", "1")
    monkeypatch.setenv("VIBE_RL_RUNNER__EVAL_MAX_STEPS", "50")
    monkeypatch.setattr("vibe_rl.blocking.measurement.RUNS", 2)


def printed(name, args, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *args.split()])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.slow
def test_ppo_on_nsfnet(monkeypatch, capsys):
    out = printed("ppo_nsfnet.py", "--steps 4096 --requests 20 --loads 250", monkeypatch, capsys)
    assert len(re.findall(r"250 Erlang +[\d.]+%", out)) == 3
    assert len(list(Path("runs").glob("*/artifacts/blocking.png"))) == 1


@pytest.mark.slow
def test_a2c_on_cost266(monkeypatch, capsys):
    out = printed("a2c_cost266_curriculum.py", "--steps 4096 --episode 64", monkeypatch, capsys)
    assert re.findall(r"(\d+) Erlang", out) == ["100", "200", "300", "300", "300"]


def test_the_comparison(monkeypatch, capsys):
    args = "--algorithms ucb_bandit --steps 160 --requests 20"
    lines = printed("compare_algorithms.py", args, monkeypatch, capsys).splitlines()
    assert {line.split()[0] for line in lines} == {"ksp_ff", "least_spectrum", "ucb_bandit"}


@pytest.mark.slow
def test_the_tutorial(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("IPYTHONDIR", str(Path.cwd()))
    notebook = nbformat.read(EXAMPLES / "tutorial.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code[0].source += "\nSTEPS, REQUESTS = 4096, 20"
    code[1].source = "import vibe_rl\nvibe_rl.blocking.measurement.RUNS = 2\n" + code[1].source
    NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    kinds = [kind for cell in code for out in cell.outputs for kind in out.get("data", ())]
    assert kinds.count("image/png") == 2

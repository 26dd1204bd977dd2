"""Control characters, and bytes that are not UTF-8, are shown as text by every command."""

import csv
import json
import os
import subprocess
from pathlib import Path

import gymnasium
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from runs import column
from toys import GymToy, Toy
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.experiments.tuning.study import open_storage, sqlite_url
from vibe_rl.metrics import WandbBackend, log_step_progress, read_metrics, setup_logging
from vibe_rl.runner.compile.profiler import trace_chunks
from vibe_rl.sb3.common.logger import configure
from vibe_rl.text import printable, shell_word

ODD = "a\x1b[2J\n\x9b" + os.fsdecode(b"\xff")
SHOWN = r"a\x1b[2J\n\x9b\udcff"
BRIEF = "--algo.bins 1 --runner.total_timesteps 64 --runner.eval_episodes 1"

pytestmark = pytest.mark.filterwarnings("ignore:.*share an object")


class Noisy(GymToy):
    def __init__(self, note=""):
        super().__init__(Toy())

    def step(self, action):
        return *super().step(action)[:4], {ODD: 2.5}


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command in which @ stands for the odd name, and returns all that it printed."""
    spec = gymnasium.envs.registration.EnvSpec("Noisy-v0", Noisy)
    monkeypatch.setitem(gymnasium.registry, "Noisy-v0", spec)

    def run(line, status=0):
        assert main([word.replace("@", ODD) for word in line.split()]) == status
        text = "".join(capsys.readouterr())
        assert text.replace("\n", "").isprintable(), text
        return text

    return run


def test_ordinary_text_of_any_language_is_left_alone():
    text = "報酬\u3000é 🎲 می\u200cشود a\\b"
    assert printable(text) == text
    assert printable("\u202eabc\t") == r"\u202eabc\t"


@pytest.mark.parametrize("name", [ODD + "'1 $x\\", "it's plain"])
def test_a_path_in_advice_is_read_back_by_the_shell(name):
    word = shell_word(name)
    echoed = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True).stdout
    assert word.isprintable() and echoed == os.fsencode(name)


@pytest.mark.slow
def test_a_key_is_text_when_printed_and_itself_when_stored(run):
    flags = f"{BRIEF} --env-kwargs note=x --run-dir a --runner.tensorboard"
    assert f"{SHOWN}: 2.5\n" in run(f"train q_learning --env-id Noisy-v0 {flags}")
    assert set(column(read_metrics("a"), ODD)) == {json.loads(run("eval a --json"))[ODD]} == {2.5}
    assert SHOWN in EventAccumulator("a/logs").Reload().Tags()["scalars"]
    assert f"{SHOWN}: 2.5\n" in run("eval a")
    assert SHOWN in run("compare a --metric eval_@ --no-plot")

    Path("a").rename(ODD)
    assert "return: " in run("eval @")
    assert run("plot @ --y-key @").startswith(f"{SHOWN}/artifacts/")
    assert SHOWN in run("compare @ -o table.csv -o table.md -o table.json")
    assert SHOWN in Path("table.csv").read_text()
    assert run("export @ --output @.onnx") == f"{SHOWN}.onnx\n"


def test_messages_and_settings(run, capsys):
    assert r"a\x1b[2J" in run("eval @", status=2)
    assert r"a\x1b[2J" in run("check @", status=2)
    with pytest.raises(SystemExit):
        run("train ppo --env-id Noisy-v0 --env-kwargs note=a\x9b\udcff --print-config")
    assert yaml.safe_load(capsys.readouterr().out)["env_kwargs.note"] == "a\x9b\udcff"


def test_log_lines(capsys):
    setup_logging()
    log_step_progress(1, 2, {ODD: ODD})
    assert capsys.readouterr().err.endswith(f" | {SHOWN}={SHOWN}\n")


def test_a_search_and_a_profile_go_in_any_directory():
    Path(ODD).mkdir()
    with open_storage(sqlite_url(Path(ODD, "study.db"))):
        assert Path(ODD, "study.db").stat().st_size > 0
    trace_chunks(lambda count: None, 1, Path(ODD, "profile"))
    assert list(Path(ODD, "profile").rglob("perfetto_trace.json.gz"))


def test_wandb_is_spared_a_path_that_it_cannot_take():
    with pytest.raises(UsageError, match="needs a path that is UTF-8"):
        WandbBackend(run_dir=ODD)
    assert not Path(ODD).exists()


def test_the_formats_of_stable_baselines3(capsys):
    logger = configure(ODD, ["stdout", "log", "csv", "json", "tensorboard"])
    logger.record(f"info/{ODD}", 1.5)
    logger.dump()
    logger.close()
    for text in (capsys.readouterr().out, Path(ODD, "log.txt").read_text()):
        assert f"Logging to {SHOWN}\n" in text and f"|    {SHOWN} | 1.5 |" in text
    with Path(ODD, "progress.csv").open() as file:
        assert list(csv.reader(file)) == [[f"info/{SHOWN}"], ["1.5"]]
    assert json.loads(Path(ODD, "progress.json").read_text()) == {f"info/{ODD}": 1.5}

import argparse
from pathlib import Path

import pytest
from PIL import Image

from vibe_rl.cli import plot
from vibe_rl.errors import UsageError

ROWS = [{"step": n, "wall_time": n / 2, "episode_return": n, "train/loss": 1} for n in (1, 2)]


@pytest.fixture
def command(write_run, capsys):
    write_run("runs/ppo_20260101_000000", ROWS)
    write_run("runs/ppo_20260101_000001", ROWS)
    Path("runs/ppo_20260101_000002").mkdir()
    write_run("runs/dqn", ROWS)
    write_run("sweep/seed_0", ROWS)
    write_run("sweep/seed_1", ROWS)

    def run(line):
        parser = argparse.ArgumentParser()
        plot.add_arguments(parser)
        plot.run(parser.parse_args(line.split()))
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("runs/dqn", "runs/dqn/artifacts/reward_curve.png"),
        (
            "runs/dqn/logs/metrics.jsonl --y-key train/loss --x-key wall_time",
            "runs/dqn/artifacts/train_loss_curve_by_wall_time.png",
        ),
        ("sweep --save-format pdf", "sweep/artifacts/reward_curve.pdf"),
        ("runs/dqn --run-dirs sweep", "reward_curve.png"),
    ],
)
def test_the_default_output_is_written_and_printed(command, line, output):
    assert command(line) == output + "\n"
    assert Path(output).stat().st_size > 1000


def test_flags_set_the_picture(command):
    assert command("runs/dqn --figsize 4,3 --dpi 1e2 --output out/small") == "out/small.png\n"
    with Image.open("out/small.png") as image:
        assert image.size == (400, 300)


@pytest.mark.parametrize(
    ("line", "has_dqn"), [("--experiment-name ppo", False), ("--compare", True)]
)
def test_runs_are_found_and_one_without_metrics_is_left_out(command, line, has_dqn):
    command(f"{line} --output out.svg")
    picture = Path("out.svg").read_text()
    assert "ppo (2 runs)" in picture
    assert ("dqn" in picture) == has_dqn


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name a run"),
        ("--experiment-name sac", "No run called 'sac' in runs .* dqn"),
        ("--compare --base-dir absent", "--base-dir"),
        ("--compare --group-by none", "leave out"),
        ("runs/dqn --y-key los", "train/loss"),
        ("runs/dqn --figsize wide", "width and a height"),
        ("runs/absent", "does not exist"),
    ],
)
def test_a_mistake_writes_nothing(command, line, message):
    before = set(Path().rglob("*"))
    with pytest.raises(UsageError, match=message):
        command(line)
    assert set(Path().rglob("*")) == before

"""Dashboards, videos and the progress display, from whole runs."""

import json
import os
import pty
import subprocess
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from runs import COMMAND, column, train
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.cli import main
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.metrics import TensorBoardBackend
from wandb_files import wandb_rows


def test_dashboards_continue_after_a_crash(monkeypatch, tmp_path, request):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    request.addfinalizer(wandb.teardown)

    class FailsOnce(GymToy):
        steps_left = 75

        def step(self, action):
            FailsOnce.steps_left -= 1
            obs, reward, *rest = super().step(action)
            return obs, np.nan if FailsOnce.steps_left == 0 else reward, *rest

    fields = {"tensorboard": True, "wandb": True, "checkpoint_interval": 48, "resume": True}
    with pytest.raises(NonFiniteError):
        train(FailsOnce(Toy()), small("ppo"), **fields)
    (first,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert column([r for r in wandb_rows(first) if "total_loss" in r], "step") == [32, 64]
    first = first.rename(first.name)  # A resume within the same second would reuse its folder.

    rows = train(FailsOnce(Toy()), small("ppo"), **fields).metrics
    events = EventAccumulator("run/logs").Reload()
    for name in ("total_loss", "episode_return", "eval_return"):
        logged = [row for row in rows if name in row]
        assert [event.step for event in events.Scalars(name)] == column(logged, "step")
        assert [event.value for event in events.Scalars(name)] == pytest.approx(
            column(logged, name)
        )
    (second,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert second.name == first.name
    assert column(wandb_rows(second), "total_loss") == column(rows, "total_loss")[1:]


@pytest.mark.parametrize("method", ["__init__", "write"])
def test_a_failing_dashboard_warns_once(method, monkeypatch, caplog):
    monkeypatch.setattr(TensorBoardBackend, method, lambda *_, **__: 1 / 0)
    assert train(JaxToy(Toy()), small("ppo"), tensorboard=True).steps == 96
    assert caplog.text.count("division by zero") == 1


def frames_of(path):
    with imageio.get_reader(path) as video:
        return [np.asarray(frame, float) for frame in video]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
@pytest.mark.slow
def test_videos_from_training_and_from_eval(env_id, capsys):
    run = train(env_id, small("ppo"), video=True, eval_every=64).run_dir
    assert sorted(path.name for path in run.videos.iterdir()) == [
        "eval_step_64.mp4",
        "eval_step_96.mp4",
    ]
    frames = frames_of(run.video_path(96))
    assert len(frames) > 7
    assert np.abs(frames[-1] - frames[0]).max() > 50
    run.video_path(96).unlink()
    assert main(["eval", "run", "--video", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["video"] == "run/videos/eval_step_96.mp4"
    assert len(frames_of(run.video_path(96))) == len(frames)


@pytest.mark.parametrize("env", [JaxToy(Toy()), GymToy(Toy())])
def test_an_environment_that_cannot_draw_is_refused_before_training(env):
    with pytest.raises(UsageError, match="Video needs"):
        train(env, small("ppo"), video=True)
    assert not any(Path().iterdir())


def test_a_terminal_gets_a_bar_and_a_directorys_name_stays_text():
    reader, terminal = pty.openpty()
    args = "train cartpole_ppo --runner.total_timesteps 2048 --runner.no-plot --run-dir [/b]"
    options = {"stdout": subprocess.PIPE, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    shown = b""
    with subprocess.Popen([*COMMAND, *args.split()], stderr=terminal, **options) as process:
        os.close(terminal)
        with os.fdopen(reader, "rb", buffering=0) as screen, pytest.raises(OSError):
            while part := screen.read(4096):
                shown += part
        result = process.stdout.read().decode()
    assert process.returncode == 0
    assert all(word in shown.decode() for word in ("100%", "return", "steps/s", "[/b]"))
    assert "step 2048/2048" not in shown.decode()
    assert result.startswith("run:    [/b]\nsteps:  2,048\n")

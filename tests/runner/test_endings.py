"""Whatever ends a run, what it had trained is kept. These stay within the test's own process."""

import os
import signal
import threading
import time
from pathlib import Path

import jax
import pytest

import vibe_rl
from faulty import Faulty
from runs import contents, leaf_bytes, runner, timeless_rows, train
from vibe_rl.algorithms import QLearningConfig
from vibe_rl.checkpoint import DamagedCheckpointError, load_checkpoint, save_checkpoint, storage
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.errors import Interrupted, ProcessError, StorageError, UsageError
from vibe_rl.run_dir import RunDir
from vibe_rl.runner import active_run, heartbeat, signals
from vibe_rl.runner.collect.compiled import CompiledCollector
from vibe_rl.runner.evaluator import Evaluator

TABLE = QLearningConfig()
GRID = {"total_timesteps": 400, "eval_every": 100, "log_interval": 70}


def faulty(*args, **options):
    return lambda: Faulty(*args, **options)


def steps(run="run"):
    return [step for step, _ in RunDir.at(run).list_checkpoints()]


def ending(run):
    return leaf_bytes(vibe_rl.load_policy(run)._weights), timeless_rows(run)


def signal_once(condition, number=signal.SIGTERM):
    def send():
        while not condition():
            time.sleep(0.01)
        os.kill(os.getpid(), number)

    threading.Thread(target=send, daemon=True).start()


def stuck():
    return any(Path().glob("stuck.*"))


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.05)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    train("GridWorld-v0", TABLE, folder, **GRID)
    return ending(folder)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_step_that_hangs_gives_way_to_a_signal(number, caplog):
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal_once(stuck, number)
    with pytest.raises(Interrupted, match=rf"{number.name} and saved at step 49\b"):
        train(faulty("hang", 50), TABLE)
    assert signal.signal(signal.SIGHUP, previous) == signal.SIG_DFL
    assert f"Stopping on {number.name}" in caplog.text
    assert train(Faulty, TABLE, resume=True).steps == 96


def test_the_weights_are_saved_before_the_final_evaluation_which_shows_progress(
    monkeypatch, caplog
):
    monkeypatch.setattr(heartbeat, "SECONDS_BETWEEN_LINES", 0.01)
    caplog.set_level("INFO", "vibe_rl")
    seen = []

    def evaluating():
        if stuck() and "0 of 2 episodes done, after 4 steps" in caplog.text:
            seen.append((steps(), RunDir.at("run").policy_path.exists()))
        return seen

    signal_once(evaluating)
    config = TrainConfig("", TABLE, runner())
    with pytest.raises(Interrupted, match="saved at step 96"):
        vibe_rl.train(config, env=Faulty, eval_env=faulty("hang", 3), run_dir="run")
    assert seen == [([96], True)]
    options = {"eval_env": Faulty, "run_dir": "run", "overrides": {"runner.resume": True}}
    vibe_rl.train(config, env=Faulty, **options)
    train(Faulty, TABLE, "whole")
    assert ending("run") == ending("whole")


@pytest.mark.parametrize("failing", [2, 4])
def test_an_evaluation_that_fails_is_made_up_for_exactly(failing, unbroken, monkeypatch):
    calls, evaluate = [], Evaluator.__call__

    def flaky(self, policy):
        calls.append(policy)
        return 1 / 0 if len(calls) == failing else evaluate(self, policy)

    monkeypatch.setattr(Evaluator, "__call__", flaky)
    with pytest.raises(ZeroDivisionError, match=rf"step {100 * failing}\. .*vibe-rl resume run"):
        train("GridWorld-v0", TABLE, **GRID)
    assert main(["resume", "run"]) == 0
    assert ending("run") == unbroken


def test_a_callback_that_raises_costs_nothing(unbroken):
    def fragile(point):
        assert point.step < 210

    config = TrainConfig("GridWorld-v0", TABLE, runner(**GRID))
    with pytest.raises(AssertionError, match="saved at step 210"):
        vibe_rl.train(config, callbacks=fragile, run_dir="run")
    assert main(["resume", "run"]) == 0
    assert ending("run") == unbroken


def test_a_long_iteration_is_saved_from_under_it(unbroken, monkeypatch, caplog):
    monkeypatch.setattr(active_run, "SLOW_SECONDS", 0)
    advance, seen = CompiledCollector.advance, []

    def long(self, state, iteration, count):
        result = jax.block_until_ready(advance(self, state, iteration, 1 if iteration else count))
        if iteration == 1:  # The state has been donated, as it is while compiled code runs.
            signal.raise_signal(signal.SIGTERM)
            while "The run is saved" not in caplog.text:
                time.sleep(0.01)
            seen.extend(steps())
            raise SystemError("killed")
        return result

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(CompiledCollector, "advance", long)
        train("GridWorld-v0", TABLE, **GRID)
    assert seen == [1]
    assert main(["resume", "run"]) == 0
    assert ending("run") == unbroken


def test_an_environment_that_raises_keeps_its_traceback_and_the_run():
    with pytest.raises(ConnectionError, match=r"saved at step 19\. Continue with"):
        train(faulty("raise", 20), TABLE)
    assert steps() == [19]


def test_an_environment_that_exits_is_no_success(capsys):
    args = "train q_learning --env-id faulty:Faulty-v0 --env-kwargs fault=exit at=5 --run-dir run"
    assert main(args.split()) == 1
    assert "called sys.exit(0)" in (message := capsys.readouterr().err)
    assert "saved at step 32. Continue with: vibe-rl resume run" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "place", "saved"),
    [({"at": 20}, "step", [38]), ({"at_reset": 2}, "reset", [96])],
)
def test_a_dead_worker_is_named(options, place, saved):
    words = rf"worker \d \(process \d+\) was killed by SIGKILL in {place}(?s:.*)Continue with"
    with pytest.raises(ProcessError, match=words):
        fields = {"subprocess_envs": True, "num_envs": 2, "eval_episodes": 6}
        train(faulty("die", **options), TABLE, **fields)
    assert steps() == saved


class TestOverwrite:
    @pytest.fixture(params=[None, "elsewhere"])
    def fields(self, request):
        train(Faulty, TABLE, checkpoint_dir=request.param)
        return {"checkpoint_dir": request.param, "overwrite": True, "seed": 1}

    @pytest.mark.parametrize(("fault", "at"), [("four_values", 1), ("raise", 1), ("raise", 20)])
    def test_an_early_failure_leaves_the_old_run(self, fault, at, fields):
        before = contents(".")
        with pytest.raises((UsageError, ConnectionError)):
            train(faulty(fault, at), TABLE, **fields)
        assert contents(".") == before

    def test_a_later_failure_keeps_both_until_the_new_run_ends(self, fields, caplog):
        old = ending("run")
        with pytest.raises(ConnectionError, match="saved at step 49"):
            train(faulty("raise", 50), TABLE, **fields)
        assert "kept in run/.replaced-1" in caplog.text
        assert ending("run/.replaced-1") == old
        train(Faulty, TABLE, **fields | {"overwrite": False, "resume": True})
        assert not list(Path().rglob(".replaced*"))
        assert ending("run") != old


@pytest.mark.parametrize("name", ["a\\b", "gs:", "[a]*", "a.__lock", os.fsdecode(b"\xff")])
def test_any_name_can_hold_checkpoints(name):
    save_checkpoint(name, {"w": jax.numpy.arange(3)}, step=1)
    assert load_checkpoint(name, {"w": jax.numpy.zeros(3, int)})["w"].tolist() == [0, 1, 2]
    assert os.listdir() == [name]  # noqa: PTH208


def test_a_run_with_a_backslash_in_its_name_resumes(unbroken):
    train("GridWorld-v0", TABLE, "runs\\a", **GRID | {"total_timesteps": 200})
    assert main(["resume", "runs\\a", "--runner.total_timesteps", "400"]) == 0
    assert ending("runs\\a") == unbroken


def test_a_checkpoint_whose_arrays_went_astray_does_not_count(monkeypatch):
    monkeypatch.setattr(storage, "_save_arrays", lambda folder, arrays: None)
    with pytest.raises(StorageError, match="only 0 arrived"):
        save_checkpoint("saves", {"w": jax.numpy.ones(3)}, step=1)
    assert not list(Path("saves").iterdir())


def test_a_stored_checkpoint_without_its_arrays_is_damaged():
    from vibe_rl.checkpoint import manifest

    save_checkpoint("saves", {"w": jax.numpy.ones(3)}, step=1)
    place = Path("saves/step_1")
    content = manifest.read(place)
    (place / content["arrays"]).rename("astray")
    (place / "checkpoint.json").write_bytes(manifest.encode(content | {"files": {}}))
    with pytest.raises(DamagedCheckpointError, match="arrays are missing"):
        load_checkpoint("saves", {"w": jax.numpy.ones(3)})

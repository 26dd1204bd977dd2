"""Intervals, retention, the best checkpoint, and starting or resuming in a directory."""

import os
import shutil
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vibe_rl.checkpoint import (
    CheckpointManager,
    DamagedCheckpointError,
    initialize_checkpoint_dir,
    list_steps,
    load_checkpoint,
)
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.run_dir import RunDir


def by_loss(**options):
    return CheckpointManager("saves/", best_fn=lambda m: m["loss"], **options)


def test_a_save_does_not_look_into_the_checkpoints_that_are_kept_for_good(monkeypatch):
    with by_loss(max_to_keep=1, keep_period=1) as manager:
        for step in range(4):
            manager.save(step, 0, metrics={"loss": -step})
        manager.wait()
        listed, listdir = [], os.listdir
        monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
        manager.save(4, 0, metrics={"loss": -4})
        manager.mark_best(4)
    names = {Path(path).name for path in listed}
    assert "step_4" in names and not names & {"step_0", "step_1", "step_2"}
    assert (manager.all_steps(), manager.best_step()) == ([0, 1, 2, 3, 4], 4)


def test_recent_periodic_and_best_checkpoints_stay():
    options = {"keep_period": 50, "save_interval_steps": 10, "async_timeout_secs": 60}
    with by_loss(max_to_keep=2, best_mode="min", **options) as manager:
        saved = [
            step
            for step in range(1, 125)
            if manager.save(step, np.full(2, step), metrics={"loss": abs(step - 30.0)})
        ]
        manager.wait()
        assert saved == list(range(10, 121, 10))
        assert manager.all_steps() == [30, 50, 100, 110, 120]
        assert (manager.latest_step(), manager.best_step()) == (120, 30)
        assert manager.restore(50, np.zeros(2, int)).tolist() == [50, 50]
    assert Path("saves/best").readlink() == Path("step_30")
    assert load_checkpoint("saves/best", np.zeros(2, int)).tolist() == [30, 30]
    with pytest.raises(UsageError, match="closed"):
        manager.save(130, 0)


@pytest.mark.parametrize(("mode", "best"), [("min", 2), ("max", 4)])
def test_scores_outlive_the_manager_and_nan_never_wins(mode, best):
    for step, loss in enumerate([np.nan, 2.0, 1.0, np.nan, 3.0, None, 2.5]):
        with by_loss(max_to_keep=1, best_mode=mode) as manager:
            manager.save(step, step, None if loss is None else {"loss": jnp.float32(loss)})
            assert (manager.best_step() is None) == (step == 0)
    assert (manager.best_step(), manager.all_steps()) == (best, [best, 6])


def test_replacing_the_best_with_a_nan_moves_the_mark():
    with by_loss() as manager:
        manager.save(1, 0, {"loss": 2})
        manager.save(2, 0, {"loss": 1})
        manager.save(2, 0, {"loss": np.nan}, force=True)
        assert manager.best_step() == 1


def test_marks_and_permanence_outlive_the_manager():
    with CheckpointManager("run/checkpoints", max_to_keep=1) as manager:
        manager.save(1, 1, force=True, keep=True)
        manager.save(2, 2)
        manager.mark_best(2)
        manager.save(3, 3)
    with CheckpointManager("run/checkpoints", max_to_keep=1) as manager:
        manager.save(1, -1, force=True)
        manager.save(4, 4)
        assert manager.all_steps() == [1, 2, 4]
        manager.mark_best(4)
        assert manager.all_steps() == [1, 4]
        with pytest.raises(UsageError, match="step 2"):
            manager.mark_best(2)
    assert RunDir.at("run").cleanup_checkpoints(keep=0) == []


@pytest.mark.parametrize("link", ["kept", "followed", "dropped"])
def test_a_copy_keeps_its_best(link):
    with CheckpointManager("original") as manager:
        manager.save(1, 1)
        manager.mark_best(1)
    ignore = shutil.ignore_patterns("best") if link == "dropped" else None
    shutil.copytree("original", "copy", symlinks=link == "kept", ignore=ignore)
    shutil.rmtree("original")
    with CheckpointManager("copy", max_to_keep=1) as manager:
        manager.save(2, 2)
        assert (manager.best_step(), manager.all_steps()) == (1, [1, 2])
        manager.mark_best(2)
    assert Path("copy/best").readlink() == Path("step_2")


def test_only_force_saves_off_the_interval_or_over_a_step():
    with CheckpointManager("saves", save_interval_steps=10) as manager:
        assert not manager.save(3, 1)
        assert manager.save(jnp.int32(3), 1, force=True)
        assert manager.save(10, 1, metadata={"try": 1})
        with pytest.raises(UsageError, match="force=True"):
            manager.save(10, 2)
        manager.save(10, 2, metadata={"try": 2}, force=True)
        assert (manager.restore(10, 0), manager.metadata(10)) == (2, {"try": 2})
        with pytest.raises(UsageError, match="holds a set"):
            manager.save(20, 0, metadata={"odd": {1}})


def test_the_caller_may_reuse_its_memory_at_once(monkeypatch):
    bump = jax.jit(lambda x: x + 1, donate_argnums=0)
    device, host, notes = jnp.zeros(100_000), np.zeros(100_000), {"seen": [1]}
    Path("elsewhere").mkdir()
    with CheckpointManager("saves") as manager:
        manager.save(1, (device, host), metadata=notes)
        bumped = bump(device)
        host += 1
        notes["seen"].append(2)
        monkeypatch.chdir("elsewhere")
        assert device.is_deleted()
        assert not any(leaf.any() for leaf in manager.restore(1, (bumped, host)))
        assert manager.metadata(1) == {"seen": [1]}


def test_large_saves_are_cheap():
    tree = [jnp.asarray(np.random.default_rng(0).random(12_500_000, np.float32))]
    with CheckpointManager("saves", max_to_keep=1) as manager:
        start = time.process_time()
        for step in range(5):
            before = time.thread_time()
            manager.save(step, tree)
            assert time.thread_time() - before < 0.3
        manager.wait()
        assert time.process_time() - start < 2


def test_a_write_that_outlasts_the_timeout_is_reported():
    manager = CheckpointManager("saves", async_timeout_secs=0)
    manager.save(1, np.zeros(1_000_000))
    with pytest.raises(StorageError, match="async_timeout_secs"):
        manager.close()
    deadline = time.monotonic() + 30
    while not list_steps("saves") and time.monotonic() < deadline:
        time.sleep(0.01)
    assert list_steps("saves") == [1]


def test_a_damaged_checkpoint_can_be_set_aside_and_written_again():
    with CheckpointManager("saves") as manager:
        manager.save(1, 1)
        for name in ("damaged_step_2", "damaged_step_2.1"):
            manager.save(2, 2)
            manager.mark_best(2)
            manager.wait()
            Path("saves/step_2/checkpoint.json").write_text("{")
            with pytest.raises(DamagedCheckpointError):
                manager.metadata(2)
            assert manager.set_aside(2).name == name
            assert Path("saves", name, "checkpoint.json").read_text() == "{"
            assert (manager.all_steps(), manager.best_step()) == ([1], None)


def test_an_empty_step_is_damaged_and_not_the_latest():
    Path("saves/step_9").mkdir(parents=True)
    with CheckpointManager("saves") as manager:
        assert manager.latest_step() is None
        with pytest.raises(DamagedCheckpointError, match="missing"):
            manager.restore(9, 0)
        manager.save(9, 5)
        assert manager.restore(9, 0) == 5


@pytest.mark.parametrize(
    "options",
    [{"max_to_keep": 0}, {"keep_period": 1.5}, {"save_interval_steps": 0}, {"best_mode": "low"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        CheckpointManager("saves", **options)
    assert not Path("saves").exists()


def start(**flags):
    manager, resuming = initialize_checkpoint_dir(
        "saves/", keep_period=50, max_to_keep=2, save_interval_steps=10, **flags
    )
    with manager:
        found = (resuming, manager.latest_step())
        manager.save((manager.latest_step() or 0) + 10, 0)
        manager.mark_best(manager.latest_step())
    return found


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"overwrite": True}])
def test_a_directory_without_checkpoints_starts_fresh(flags):
    assert start(**flags) == (False, None)


def test_existing_checkpoints_need_resume_or_overwrite():
    start()
    Path("saves/notes.txt").write_text("mine")
    Path("saves/step_by_step").mkdir()
    with pytest.raises(FileExistsError, match=r"resume.*overwrite") as refusal:
        start()
    assert isinstance(refusal.value, UsageError)
    with pytest.raises(UsageError, match="only one"):
        start(resume=True, overwrite=True)
    assert start(resume=True, overwrite=False) == (True, 10)
    initialize_checkpoint_dir("saves", overwrite=True)[0].close()
    assert sorted(path.name for path in Path("saves").iterdir()) == ["notes.txt", "step_by_step"]

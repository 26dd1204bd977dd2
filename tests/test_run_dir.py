"""Run directories, their config files, atomic writes and the directory lock."""

import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.checkpoint import list_steps, save_checkpoint
from vibe_rl.errors import UsageError
from vibe_rl.files import exclusive, write_atomically
from vibe_rl.run_dir import RunDir, find_runs
from vibe_rl.run_dir.config_file import read_config

FILE = Path("settings.json")


def test_a_new_run_has_its_folders():
    run = RunDir("demo", base_dir="out")
    assert re.fullmatch(r"out/demo_\d{8}_\d{6}", str(run))
    assert set(run.root.iterdir()) == {run.checkpoints, run.logs, run.videos, run.artifacts}
    assert run.log_path() == run / "logs/metrics.jsonl"
    assert run.video_path(5) == run / "videos/eval_step_5.mp4"
    assert run.policy_path == run / "artifacts/policy.safetensors"
    assert run.best_policy_path == run / "artifacts/best_policy.safetensors"
    assert {run, RunDir.at(os.fspath(run))} == {run}
    assert not run.has_run()


def test_runs_are_distinct_and_found_by_exact_name_oldest_first():
    runs = [RunDir("ppo") for _ in range(12)]
    longer = RunDir("ppo_long")
    old = RunDir.at("runs/ppo_19990101_000000").create()
    named = RunDir.at("runs/mine")
    named.save_config({})
    Path("runs/unrelated").mkdir()
    Path("runs/ppo_19990101_000001").touch()
    assert find_runs("runs", experiment_name="ppo") == [old, *runs]
    assert set(find_runs()) == {old, *runs, longer, named}
    assert find_runs("absent") == []


@given(st.text() | st.sampled_from(["../up", "/root", "..", "ALE/Pong-v5", "é" * 300, "a\\b"]))
def test_any_name_stays_inside_the_base(name):
    run = RunDir(name)
    assert run.root.resolve().parent == Path("runs").resolve()
    assert run in find_runs("runs", name)


def test_at_creates_nothing_and_a_file_in_the_way_is_named():
    run = RunDir.at("place")
    assert (run.has_run(), run.latest_checkpoint, run.best_checkpoint) == (False, None, None)
    run.clear()
    assert not run.root.exists()
    run.root.touch()
    for make in (run.create, lambda: RunDir("demo", "place/deeper")):
        with pytest.raises(UsageError, match=r"place.*a file is in the way"):
            make()


@dataclasses.dataclass(frozen=True)
class Config:
    sizes: tuple = (8, 8)
    inner: object = None


def test_a_config_is_strict_json_with_a_version():
    run = RunDir("demo")
    run.save_config(Config(inner=Config((np.int32(1), np.inf), Path("a"))))
    expected = {"sizes": [8, 8], "inner": {"sizes": [1, "inf"], "inner": "a"}, "format_version": 1}
    assert run.load_config() == expected
    with pytest.raises(UsageError, match=r"config\.inner is a set"):
        run.save_config(Config(inner={1}))
    assert run.load_config() == expected and run.has_run()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(encoding):
    FILE.write_bytes('{\r\n"name": "é"\r\n}\r\n'.encode(encoding))
    assert read_config(FILE) == {"name": "é", "format_version": 1}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (None, "No such file"),
        (b'{\n"a": }', "line 2"),
        (b"[]", "one JSON object"),
        (b'{"a": {"b": 1, "b": 2}}', "'b' appears twice"),
        (b'{"a": "\xff"}', "not UTF-8"),
        (b'{"format_version": 2}', "newer"),
        (b'{"format_version": "1"}', "whole number"),
        (b'{"a": ' + b"[" * 32 + b"]" * 32 + b"}", "nested"),
        (b"[" * 200_000, "nested"),
        (b" " * (5 << 20), "larger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_refused_by_name(data, words):
    if data is not None:
        FILE.write_bytes(data)
    with pytest.raises(UsageError, match=rf"settings\.json: .*{words}"):
        read_config(FILE)


scalars = st.none() | st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False)


@given(st.dictionaries(st.text(max_size=5), st.recursive(scalars, st.lists, max_leaves=5)))
def test_any_config_reads_back(config):
    assert read_config(RunDir.at("run").save_config(config)) == config | {"format_version": 1}


@given(st.binary() | st.text('{}[]":,1a\n').map(str.encode))
def test_any_bytes_give_a_config_or_a_clear_error(data):
    FILE.write_bytes(data)
    try:
        assert read_config(FILE) == json.loads(data) | {"format_version": 1}
    except UsageError as error:
        assert "settings.json" in str(error)


def test_checkpoints_are_listed_marked_and_pruned():
    run = RunDir("demo")
    for step in (5, 20, 100, 300):
        save_checkpoint(run.checkpoints, step, step=step)
    assert run.list_checkpoints()[1:3] == [(n, run / f"checkpoints/step_{n}") for n in (20, 100)]
    assert run.latest_checkpoint == run.checkpoint_dir(step=300)
    run.mark_best(step=5)
    run = RunDir.at(run.root.rename("moved"))
    assert run.best_checkpoint.samefile("moved/checkpoints/best")
    assert run.cleanup_checkpoints(keep=9) == []
    assert run.cleanup_checkpoints(keep=2) == [run.checkpoint_dir(20)]
    assert list_steps(run.checkpoints) == [5, 100, 300]
    with pytest.raises(UsageError, match="step 20"):
        run.mark_best(20)


def test_clear_leaves_the_users_files():
    run = RunDir("demo")
    save_checkpoint(run.checkpoints, 0, step=1)
    run.mark_best(1)
    ours = [run.config_path, run.log_path(), run.policy_path, run.best_policy_path]
    ours += [run.video_path(3), run / "wandb_id.txt", run / "logs/events.out.tfevents.1"]
    theirs = {run / "notes.md", run / "checkpoints/model.eqx", run / "videos/eval_step_best.mp4"}
    for path in (*ours, run / "artifacts/reward_curve.png", *theirs):
        path.touch()
    run.clear()
    assert {path for path in run.root.rglob("*") if not path.is_dir()} == theirs
    assert not run.has_run()


def test_a_failed_write_keeps_the_old_file():
    write_atomically("folder/file", b"old")
    code = """
import resource
from vibe_rl.files import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
write_atomically("folder/file", bytes(100))
"""
    result = subprocess.run([sys.executable, "-Bc", code], capture_output=True, text=True)
    assert "StorageError: Could not write folder/file: File too large." in result.stderr
    assert [path.read_bytes() for path in Path("folder").iterdir()] == [b"old"]


def test_the_lock_refuses_a_second_process_and_dies_with_the_first():
    code = """
from vibe_rl.files import exclusive
with exclusive("run"):
    input("held\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(UsageError, match="Another process is using run"), exclusive("run"):
            pass
        holder.kill()
    with exclusive("run"), pytest.raises(UsageError, match="Another process"), exclusive("run"):
        pass

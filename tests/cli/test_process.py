"""The command as a process: signals, workers and standard streams."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from runs import COMMAND, command
from vibe_rl.checkpoint import list_steps

pytestmark = pytest.mark.slow

TRAIN = "train q_learning --env-id faulty:Faulty-v0 --run-dir run --runner.num_envs 1"
TRAIN += " --runner.no-plot --runner.eval_episodes 1 --runner.total_timesteps 400"
TRAIN += " --runner.eval_every 0 --runner.checkpoint_interval 0"


@pytest.fixture(autouse=True)
def find_the_environment(monkeypatch):
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@contextlib.contextmanager
def started(args):
    """On leaving, waits for the command and for every child that it has in `family`."""
    with Path("stderr").open("w") as stderr:
        process = subprocess.Popen([*COMMAND, *args.split()], stderr=stderr, start_new_session=True)
    family = []
    try:
        yield process, family
        process.wait(120)
        until(lambda: not any(map(running, family)))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def said():
    return Path("stderr").read_text()


@pytest.mark.parametrize(
    ("flags", "stuck", "saved"),
    [
        ("--runner.subprocess_envs", 1, "run/checkpoints"),
        ("--seeds 2 --workers 2", 2, "run/seed_1/checkpoints"),
        ("--seeds 2 --workers 1", 1, "run/seed_0/checkpoints"),
    ],
)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_stuck_worker_outlives_the_command(flags, stuck, saved, number):
    fault = "hang" if number == signal.SIGTERM else "hang_in_c"
    with started(f"{TRAIN} {flags} --env-kwargs fault={fault} at=50") as (process, family):
        until(lambda: len(list(Path().glob("stuck.*"))) == stuck)
        family += psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    if number == signal.SIGTERM:
        assert process.returncode == 143
        assert said().endswith("Continue with: vibe-rl resume run\n")
        assert list_steps(saved) == [49]


def test_a_second_signal_ends_what_nothing_can_interrupt():
    """The worker's C code holds its interpreter's lock, so it never hears the first."""
    flags = "--seeds 1 --workers 1 --env-kwargs fault=hang_in_c at=50"
    with started(f"{TRAIN} {flags}") as (process, family):
        until(lambda: any(Path().glob("stuck.*")))
        family += psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        until(lambda: "Stopping on SIGINT" in said())
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_one_worker_takes_an_environment_that_cannot_be_sent():
    Path("locked.py").write_text(
        "import threading, gymnasium, faulty\n"
        "def make(lock=threading.Lock()):\n"
        "    return lambda: lock and faulty.Faulty()\n"
        "gymnasium.register('Locked-v0', make())\n"
    )
    with started(f"{TRAIN} --env-id locked:Locked-v0 --seeds 1 --workers 1") as (process, _):
        pass
    assert process.returncode == 0, said()


def test_a_workers_warnings_look_like_the_commands():
    flags = "--seeds 2 --workers 1 --runner.eval_max_steps 2"
    with started(f"{TRAIN} {flags}"):
        pass
    assert [line[:2] for line in said().splitlines() if "cut 1 of 1" in line] == ["W "] * 2


def test_a_signal_ends_a_compiled_evaluation_that_would_take_hours():
    Path("forever.py").write_text(
        "import vibe_rl.env as e\n"
        "class Forever(type(e.make('GridWorld-v0')[0])):\n"
        "    def step(self, *args):\n"
        "        obs, state, reward, done, _, _ = super().step(*args)\n"
        "        return obs, state, reward, done & False, done & False, {}\n"
        "e.register('Forever-v0', Forever)\n"
    )
    args = f"{TRAIN} --import forever --env-id Forever-v0 --runner.eval_max_steps 2e9"
    with started(f"{args} --runner.eval_episodes 1000") as (process, _):
        until(lambda: "Evaluating 1,000 episodes" in said() or process.poll())
        assert Path("run/artifacts/policy.safetensors").exists(), said()
        process.terminate()
    assert process.returncode == 143
    assert "Stopping on SIGTERM" in said()
    assert said().endswith("saved at step 400. Continue with: vibe-rl resume run\n")


@pytest.mark.parametrize(
    "streams",
    ["--runner.subprocess_envs 2>&1 | head -1", ">&- 2>&- <&-", ">/dev/full 2>/dev/full"],
)
def test_a_lost_stream_costs_nothing(streams):
    fault = "none" if "full" in streams else "chatter"
    line = f"set -o pipefail; {shlex.join(COMMAND)} {TRAIN} --env-kwargs fault={fault} {streams}"
    assert subprocess.run(["bash", "-c", line], capture_output=True).returncode == 0
    assert list_steps("run/checkpoints") == [400]
    assert "from" not in Path("run/logs/metrics.jsonl").read_text()


def test_only_results_reach_standard_output():
    trained = command(*f"{TRAIN} --env-kwargs fault=chatter --runner.subprocess_envs".split())
    scored = command("eval", "run", "--json")
    assert json.loads(scored.stdout)["mean_return"] == 8
    assert "from" not in trained.stdout
    for source in ("Python", "a descriptor", "C"):
        assert f"from {source}\n" in trained.stderr
        assert f"from {source}\n" in scored.stderr


def test_the_compilation_cache_heals(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "cache")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    args = [*TRAIN.split(), "--runner.overwrite"]
    assert command(*args).returncode == 0
    entries = sorted(Path("cache").glob("*-cache"))
    for number, entry in enumerate(entries):
        entry.write_bytes(entry.read_bytes()[: number % 2 * 100])
    again = command(*args)
    assert (again.returncode, "Warning" in again.stderr) == (0, False)
    assert len(entries) > 2
    assert all(entry.stat().st_size > 100 for entry in entries)

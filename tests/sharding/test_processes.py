"""One run across two processes on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from runs import COMMAND, column, timeless_rows
from vibe_rl.checkpoint import list_steps
from vibe_rl.cli import main

TRAIN = """train dqn --env-id CartPole-v1 --algo.hidden_sizes 8 --algo.batch_size 16
--algo.train_freq 32 --algo.gradient_steps 2
--runner.warmup_steps 16 --runner.buffer_size 256 --runner.total_timesteps 320 --runner.no-plot
--runner.checkpoint_interval 64 --runner.eval_every 128 --runner.log_interval 64""".split()  # noqa: SIM905

# The command, held at step 128 so that the kill falls in mid-run. First comes a mistake that only
# process 0 can see, and then one that only the two together can.
HELD = """
import sys, time
from vibe_rl.cli import main
from vibe_rl.runner.io.outputs import Outputs

def held(self, rows, write=Outputs.write_rows):
    time.sleep(600 * (rows[-1]["step"] > 128))
    write(self, rows)

args, Outputs.write_rows = sys.argv[1:], held
mistakes = ["--run-dir", "a_file/run"], ["--runner.seed", args[-1]]
print(*[main(args + mistake) for mistake in mistakes], flush=True)
main([*args, "--run-dir", "run"])
"""


@contextlib.contextmanager
def pair(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--runner.coordinator", address, "--runner.num_processes", "2", "--runner.process_id"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"JAX_PLATFORMS": "cpu"}
    both = [subprocess.Popen([*words, *flags, rank], **options) for rank in "01"]
    try:
        yield both
    finally:
        for process in both:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_two_processes_train_one_run_are_killed_and_resume_it():
    Path("a_file").touch()
    with pair(sys.executable, "-c", HELD, *TRAIN, "--runner.num_envs", "2") as first:
        deadline = time.monotonic() + 300
        while 128 not in list_steps("run/checkpoints"):
            assert time.monotonic() < deadline
            for process in first:
                assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
    for process in first:
        out, errors = process.communicate()
        assert "2 2" in out.splitlines()
        assert "a_file" in errors
        assert "runner.seed is 0 in process 0 and 1 in process 1" in errors
    assert not Path("runs").exists()

    with pair(*COMMAND, "resume", "run") as second:
        leader, follower = (process.communicate(timeout=300)[1] for process in second)
        assert [process.returncode for process in second] == [0, 0], leader + follower
    assert "Resuming at step 128" in leader
    assert "[vibe_rl]" not in follower

    assert main([*TRAIN, "--runner.num_envs", "4", "--run-dir", "alone"]) == 0
    rows, expected = timeless_rows("run"), timeless_rows("alone")
    for name in ("step", "episode_return", "eval_return", "loss"):
        assert column(rows, name) == pytest.approx(column(expected, name), rel=1e-4)
    found, wanted = (load_file(f"{run}/artifacts/policy.safetensors") for run in ("run", "alone"))
    for name, weights in wanted.items():
        np.testing.assert_allclose(found[name], weights, atol=1e-5)


def test_a_taken_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"--runner.coordinator 127.0.0.1:{taken.getsockname()[1]} --runner.num_processes 2"
        assert main([*TRAIN, *flags.split(), "--runner.process_id", "0"]) == 2
    assert "Give this machine's address and a free port" in capsys.readouterr().err
    assert not any(Path().iterdir())

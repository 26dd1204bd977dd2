"""A first look at a GPU, within ten minutes: the core tests, exact resume, and speed beside Rejax.

Each stage has a time limit, and one that fails does not stop the next. Rejax must be installed,
here or in the Python that --peers-python names.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import HERE, timed

COMMAND = [sys.executable, "-m", "vibe_rl"]
CORE_TESTS = ("nn", "algorithms/test_plain_jax.py", "runner/test_collectors.py")
DETERMINISTIC = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"
PRESETS = {"cartpole_ppo": 20_000, "pendulum_sac": 2_000}
SAME = (
    "import sys, kills; from vibe_rl.run_dir import RunDir; "
    "a, b = (kills.fingerprint(RunDir.at(run)) for run in sys.argv[1:]); sys.exit(a != b)"
)


def stage(name: str, seconds: int, commands: list[list[object]], **variables: str) -> bool:
    start, verdict = time.monotonic(), "passed"
    for command in commands:
        words, env = list(map(str, command)), os.environ | variables
        with subprocess.Popen(words, env=env, cwd=HERE, start_new_session=True) as process:
            try:
                verdict = "failed" if process.wait(start + seconds - time.monotonic()) else verdict
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                verdict = "ran out of time"
                break
    print(f"\n{name}: {verdict}, in {time.monotonic() - start:.0f} s\n", flush=True)
    return verdict == "passed"


def resuming(folder: Path, preset: str, steps: int) -> list[list[object]]:
    """A run, a copy of it that goes on from its middle checkpoint, and their comparison."""
    whole, resumed = folder / preset, folder / f"{preset}_resumed"
    flags = ["--runner.total_timesteps", steps, "--runner.checkpoint_interval", steps // 2]
    rewind = (
        "import shutil, sys; from vibe_rl.run_dir import RunDir; "
        "run = RunDir.at(shutil.copytree(*sys.argv[1:], symlinks=True)); run.policy_path.unlink(); "
        "shutil.rmtree(run.latest_checkpoint); assert run.latest_checkpoint"
    )
    return [
        [*COMMAND, "train", preset, *flags, "--runner.eval_every", 0, "--run-dir", whole],
        [sys.executable, "-c", rewind, whole, resumed],
        [*COMMAND, "resume", resumed],
        [sys.executable, "-c", SAME, whole, resumed],
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable)
    parser.add_argument("--envs", nargs="+", default=["64", "1024", "4096"])
    parser.add_argument("--seeds", nargs="+", default=["8"])
    parser.add_argument("--cpu", action="store_true", help="try the command itself with no GPU")
    args = parser.parse_args()
    platform = {"JAX_PLATFORMS": "cpu" if args.cpu else "cuda,cpu"}
    platform["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Two test workers share the GPU.
    print(timed(sys.executable, "-c", "import jax; print(jax.devices())", **platform).output)

    tests = [sys.executable, "-m", "pytest", "-q", *(f"../tests/{name}" for name in CORE_TESTS)]
    passed = [stage("Core tests", 200, [tests], **platform)]
    with tempfile.TemporaryDirectory() as folder:
        runs = [step for item in PRESETS.items() for step in resuming(Path(folder), *item)]
        passed.append(stage("Exact resume", 120, runs, XLA_FLAGS=DETERMINISTIC, **platform))
    sweep = [sys.executable, "speed.py", "--rounds", 1, "--peers-python", args.peers_python]
    sweep += ["--envs", *args.envs, "--seeds", *args.seeds]
    passed.append(stage("Speed beside Rejax", 260, [sweep], **platform))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

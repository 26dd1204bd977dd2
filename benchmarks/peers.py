"""Runs a contestant in a process of its own. The peers get an environment, built on first use."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PEERS = ("rejax==0.1.3", "sbx-rl==0.28.0", "six", "torch==2.13.0", "gymnasium[box2d,mujoco]")
PEERS += ("rltools[mkl]==2.2.1", "ale-py", "opencv-python-headless")


class Process(NamedTuple):
    output: str
    seconds: float
    peak_mb: float

    @property
    def numbers(self) -> list[float]:
        """Those on the last line."""
        return [float(word) for word in self.output.splitlines()[-1].split()]


def peers_python() -> str:
    folder = HERE.parent / ".venv-peers"
    python, ready = folder / "bin" / "python", folder / "ready"
    shared = "jax", "gymnasium", "ml-dtypes"
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in shared]
    if not ready.exists() or ready.read_text() != " ".join([*PEERS, *pins]):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS, *pins], check=True)
        ready.write_text(" ".join([*PEERS, *pins]))
    return str(python)


def timed(*command: object, **variables: str) -> Process:
    """Run a command to its end, with further environment variables."""
    quiet = {**os.environ, "WANDB_MODE": "disabled", "PYTHONWARNINGS": "ignore", **variables}
    quiet.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile every import.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), env=quiet, stdout=out, stderr=err) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read()}")
        return Process(out.read(), seconds, usage.ru_maxrss / 1024)


def contest(python: str, contestant: str, *arguments: str) -> Process:
    return timed(python, HERE / "contestants" / f"{contestant}.py", *arguments)


def versions(python: str, *packages: str) -> str:
    code = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    found = timed(python, "-c", code, *packages).output.split()
    return ", ".join(map(" ".join, zip(packages, found, strict=True)))

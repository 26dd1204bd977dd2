"""Runs a contestant in a process of its own. The peers get an environment, built on first use."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PEERS = ("rejax==0.1.3", "sbx-rl==0.28.0", "six", "torch==2.13.0")


def peers_python() -> str:
    folder = HERE.parent / ".venv-peers"
    python, ready = folder / "bin" / "python", folder / "ready"
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "gymnasium")]
    if not ready.exists() or ready.read_text() != " ".join(pins):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS, *pins], check=True)
        ready.write_text(" ".join(pins))
    return str(python)


def measure(python: str, contestant: str, *arguments: str) -> float:
    """The number that the contestant prints last."""
    return numbers(python, contestant, *arguments)[-1]


def numbers(python: str, contestant: str, *arguments: str) -> list[float]:
    """The numbers on the contestant's last line."""
    script = HERE / "contestants" / f"{contestant}.py"
    quiet = {**os.environ, "WANDB_MODE": "disabled", "PYTHONWARNINGS": "ignore"}
    done = subprocess.run([python, script, *arguments], env=quiet, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contestant} failed on {' '.join(arguments)}:\n{done.stderr}")
    return [float(word) for word in done.stdout.splitlines()[-1].split()]

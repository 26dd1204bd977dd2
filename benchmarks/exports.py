"""Compares ONNX exports, run where there is no JAX, with `load_policy` on 1,000 observations."""

import argparse
import importlib.metadata
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

import vibe_rl
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import BUILT_IN, Algorithm
from vibe_rl.export import export_policy
from vibe_rl.export.inputs import Inputs
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.spaces.masks import choices

ROWS, TOLERANCE = 1_000, 1e-4
VECTOR, FIVE = Box(-2, 2, (4,)), Discrete(5, start=-1)
OBSERVATIONS = {
    "Box": VECTOR,
    "Box of float64": Box(-2, 2, (2, 2), np.float64),
    "Box of int64": Box(-9, 9, (3,), np.int64),
    "bytes": Box(0, 255, (2,), np.uint8),
    "Discrete": Discrete(30, start=5),
    "MultiDiscrete": MultiDiscrete([3, 4, 5], start=[0, -2, 7]),
    "MultiBinary": MultiBinary(40),
    "nested": Dict(
        z=Tuple([Box(-1, 1, ()), Dict({7: Discrete(3), "on": MultiBinary(2)})]), a=VECTOR
    ),
    "image": Box(0, 255, (40, 40, 3), np.uint8),
    "frames in a Dict": Dict(view=Box(0, 255, (4, 17, 18), np.uint8), speed=VECTOR),
}
ACTIONS = {
    "MultiDiscrete": MultiDiscrete([3, 5], start=[1, 0]),
    "MultiBinary": MultiBinary(3),
    "Box": Box(np.float32([-3, 10]), np.float32([7, 11])),
    "Box of int64": Box(-5, 5, (2,), np.int64),
}
MASKED = {
    "mask": (VECTOR, {}),
    "mask in obs": (Dict(action_mask=MultiBinary(5), x=VECTOR), {}),
    "stacked masks, obs_keys": (Dict(action_mask=MultiBinary((3, 5)), x=VECTOR), {"obs_keys": "x"}),
}
VARIANTS = ("recurrent", "shared_backbone", "dueling")

# It runs each model on its inputs, as one batch and as a batch of one.
BARE_PROGRAM = """
import importlib.util, os, pathlib, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
assert not importlib.util.find_spec("jax"), "This interpreter has JAX."
for model in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session, feed = onnxruntime.InferenceSession(model), dict(np.load(model.with_suffix(".in.npz")))
    first = session.run(None, {name: x[:1] for name, x in feed.items()})
    rest = session.run(None, {name: x[1:] for name, x in feed.items()})
    np.savez(model.with_suffix(".out.npz"), *map(np.concatenate, zip(first, rest)))
"""


def bare_python(folder: Path) -> Path:
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in ("onnxruntime", "numpy")]
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *pins], check=True)
    return folder / "bin/python"


def cases(algorithm: Algorithm) -> Iterator[tuple[str, Any, Any, bool, dict[str, Any]]]:
    """Each one's name, observations, actions, whether it is masked, and settings."""
    usual = FIVE if algorithm.agent.accepts(FIVE) else ACTIONS["Box"]
    neural = hasattr(algorithm.config, "cnn_channels")
    for name, space in OBSERVATIONS.items():
        if neural or name not in ("image", "frames in a Dict"):
            yield name, space, usual, False, {}
    for name, space in ACTIONS.items():
        if algorithm.agent.accepts(space) and space is not usual:
            yield f"{name} actions", VECTOR, space, bool(choices(space)), {}
    for name, (space, fields) in MASKED.items() if usual is FIVE else ():
        yield name, space, usual, True, {key: (value,) for key, value in fields.items()}
    for name in VARIANTS:
        if hasattr(algorithm.config, name):
            yield name, OBSERVATIONS["nested"], usual, True, {name: True}


def random_policy(algorithm: Algorithm, task: Task, fields: dict[str, Any]) -> Policy:
    """Random weights and statistics leave nothing at a zero or a one that would hide a fault."""
    fields = fields | ({"normalize_obs": True} if hasattr(algorithm.config, "cnn_channels") else {})
    agent, random = algorithm.agent(algorithm.config(**fields), task), np.random.default_rng(0)

    def draw(path: Any, like: Any) -> np.ndarray:
        if like.dtype == np.int32:  # A table's visits.
            return random.integers(3, size=like.shape, dtype=np.int32)
        values = random.normal(size=like.shape)
        if "network" in str(path):
            values *= 1.5 / np.sqrt(np.prod(like.shape[:-1])) if like.ndim > 1 else 0.1
        return np.asarray(np.exp(values) if "var" in str(path) else values, np.float32)

    like = jax.eval_shape(agent.init, jax.ShapeDtypeStruct((2,), np.uint32)).policy
    return Policy(agent, jax.tree.map_with_path(draw, like), Origin())


def prepare(source: Path, model: Path) -> list[np.ndarray]:
    """Write the model and its inputs, and return what the policy makes of them."""
    policy, random = vibe_rl.load_policy(source), np.random.default_rng(1)
    export_policy(policy, model)
    observations = batch_space(policy.observation_space, ROWS)
    observations.seed(1)
    obs, feed, extras = observations.sample(), {}, {}
    for name, space, path in Inputs(parts_of(policy).agent).all:
        if path is None:  # A mask or memory.
            values = random.uniform(-1, 1, (ROWS, *space.shape)).astype(np.float32)
            feed[name] = extras[name] = values > 0.2 if space.dtype == bool else values
            continue
        feed[name] = obs
        for key in path:
            feed[name] = feed[name][key]
    np.savez(model.with_suffix(".in.npz"), **feed)
    return [x for x in policy.step(obs, **extras) if x is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="runs to compare, in place of the grid")
    parser.add_argument("--python", help="an interpreter with onnxruntime and no JAX")
    known = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = [(run.name, "trained", run) for run in known.runs]
        for algorithm in () if sources else BUILT_IN:
            for case, observations, actions, masked, fields in cases(algorithm):
                keys, file = fields.get("obs_keys", ()), folder / f"{len(sources)}.safetensors"
                task = Task(observations, actions, masked=masked, obs_keys=keys)
                random_policy(algorithm, task, fields).save(file)
                sources.append((algorithm.name, case, file))
        wanted = [prepare(row[2], folder / f"{at}.onnx") for at, row in enumerate(sources)]
        python = known.python or bare_python(folder / "bare")
        subprocess.run([python, "-I", "-c", BARE_PROGRAM, folder], check=True)

        table: dict[str, list[tuple[int, float]]] = {}
        for at, (group, case, _) in enumerate(sources):
            found = np.load(folder / f"{at}.out.npz").values()
            pairs = list(zip(found, wanted[at], strict=True))
            assert all((x.shape, x.dtype) == (y.shape, y.dtype) for x, y in pairs), (group, case)
            gaps = np.hstack([np.abs(x - y).reshape(ROWS, -1) for x, y in pairs]).max(axis=1)
            if wrong := int((~(gaps <= TOLERANCE)).sum()):
                print(f"{group}, {case}: {wrong} differ", file=sys.stderr)
            table.setdefault(group, []).append((wrong, gaps.max()))
    print("| Policies | Cases | Observations | Different actions | Largest gap |")
    print("|---|---|---|---|---|")
    for group, rows in table.items():
        wrong, gaps = zip(*rows, strict=True)
        print(
            f"| `{group}` | {len(rows)} | {len(rows) * ROWS:,} | {sum(wrong)} | {max(gaps):.1g} |"
        )
    sys.exit(any(wrong for rows in table.values() for wrong, _ in rows))


if __name__ == "__main__":
    main()

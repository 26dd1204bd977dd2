"""Writes the files in `fc426f2/`. It must run on that commit's code, and never on today's.

    git worktree add ../released fc426f2
    JAX_PLATFORMS=cpu PYTHONPATH=../released/src:tests python -m released.write [files] [names]

The files are a record of what users have on their disks. When a test of them fails, mend the
library or add a migration: writing them again with later code would hide the break.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import vibe_rl
from released import cases, names
from released.cases import MODELS, POLICIES, RELEASE, RUNS, STEPS
from vibe_rl import sb3
from vibe_rl.configs import TrainConfig
from vibe_rl.runner import RunnerConfig

RUNNER = {
    "total_timesteps": STEPS,
    "num_envs": 2,
    "warmup_steps": 16,
    "buffer_size": 64,
    "log_interval": 32,
    "eval_every": 0,
    "eval_episodes": 2,
    "checkpoint_interval": 0,
    "plot": False,
}
SHAPE = (3, 8)  # Steps and environments of the observations that a policy is shown.


def train(name, run_dir):
    algorithm, env_id, env_kwargs, algo = (RUNS | POLICIES)[name]
    algo = getattr(vibe_rl.algorithms, f"{algorithm}Config")(**algo)
    config = TrainConfig(env_id, algo, RunnerConfig(**RUNNER), env_kwargs=env_kwargs)
    return vibe_rl.train(config, run_dir=run_dir, encoder=cases.encoder_of(name))


def observations(space, rng, limit):
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=SHAPE)
    if space.dtype == np.uint8:  # Blocks of one colour, which compress.
        height, width, colours = space.shape
        blocks = rng.integers(2, size=(*SHAPE, height // 8, width // 8, colours), dtype=np.uint8)
        return 255 * blocks.repeat(8, axis=2).repeat(8, axis=3)
    low, high = np.maximum(space.low, -limit), np.minimum(space.high, limit)
    return rng.uniform(low, high, (*SHAPE, *space.shape)).astype(space.dtype)


def record_actions(name, folder):
    policy, rng = cases.load_policy(name, folder), np.random.default_rng(0)
    for limit in (3, 10, 30):  # A policy that always does the same would show nothing.
        given = {"obs": observations(policy.observation_space, rng, limit)}
        if name == "masks":
            given["masks"] = rng.random((*SHAPE, policy.action_space.n)) < 0.5
        done = cases.play(policy, **given)
        if len(np.unique(done["actions"])) > 1:
            break
    else:
        sys.exit(f"{name} has only one action. Change its settings.")
    np.savez_compressed(folder / "expected" / f"{name}.npz", **given, **done)


def write_files(folder):
    """`folder` is relative, so that no file holds a path of the machine."""
    (folder / "expected").mkdir(parents=True)
    for name in RUNS:
        train(name, folder / name)
        for extra in [folder / name / "checkpoints/best", *(folder / name).rglob(".lock")]:
            extra.unlink()  # Archives drop the link, and `best_step.txt` says the same.
        resumed = cases.resume(shutil.copytree(folder / name, name))
        resumed.save(folder / "expected" / f"{name}_resumed.safetensors")
    for name in POLICIES:
        train(name, name).policy.save(cases.path_of(name, folder))
    for name, (kind, env_id, arguments) in MODELS.items():
        model = getattr(sb3, kind)("MlpPolicy", gymnasium.make(env_id), **arguments).learn(STEPS)
        model.save(folder / name, include=["replay_buffer"] if kind == "SAC" else None)
        if kind == "DQN":
            model.save_replay_buffer(folder / f"{name}_replay.safetensors")
        resumed = cases.learn_on(cases.load_model(name, folder))
        resumed.save(folder / "expected" / f"{name}_resumed.safetensors")
    for name in RUNS | POLICIES | MODELS:
        record_actions(name, folder)


def main(parts):
    git = ["git", "-C", str(Path(vibe_rl.__file__).parent)]
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    changes = subprocess.check_output([*git, "status", "--porcelain", "."], text=True)
    if not commit.startswith(RELEASE.name) or changes:
        sys.exit(f"{vibe_rl.__file__} is not commit {RELEASE.name}, unchanged.")
    target = RELEASE.resolve()
    if "names" in parts:
        names.write(target.with_suffix(".json"))
    if "files" in parts:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write_files(Path("files"))
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree("files", target)


if __name__ == "__main__":
    main(sys.argv[1:] or ["files", "names"])

"""The figures in docs/experiments.md. Each check exits 1 if it misses its mark.

python benchmarks/seeds.py          --seeds 8 against eight commands
python benchmarks/seeds.py chunk    threads against vmap, on the bare training loop
python benchmarks/seeds.py tune     a search from a poor learning rate, killed halfway
python benchmarks/seeds.py ray      four seeds on a local Ray, with a worker killed
"""

import argparse
import contextlib
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from vibe_rl.accel.dispatch import dispatch_inline
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir

COMMAND = [sys.executable, "-m", "vibe_rl"]
SOLVED = 475


class Cost(NamedTuple):
    wall: float
    cpu: float  # With that of child processes.

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s of CPU)"


def command(line: str) -> str:
    done = subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def started(line: str, log: str) -> psutil.Popen:
    with Path(log).open("w") as file:
        return psutil.Popen([*COMMAND, *line.split()], stdout=file, stderr=file)


def wait_until(condition: Callable[[], Any], process: psutil.Popen, log: str) -> Any:
    while not (found := condition()):
        if process.poll() is not None:
            sys.exit(f"It ended too soon:\n{Path(log).read_text()}")
        time.sleep(0.05)
    return found


def timed(action: Callable[[], Any]) -> Cost:
    start, used = time.perf_counter(), sum(os.times()[:4])
    action()
    return Cost(time.perf_counter() - start, sum(os.times()[:4]) - used)


def weights(run: str) -> bytes:
    from safetensors.numpy import load_file

    arrays = load_file(RunDir.at(run).policy_path)
    return b"".join(arrays[name].tobytes() for name in sorted(arrays))


def speed(seed: int) -> bool:
    seeds, train = range(seed, seed + 8), "train cartpole_ppo --runner.seed {} --run-dir {}"
    command(train.format(seed, "warm"))
    apart = timed(lambda: [command(train.format(n, f"apart/seed_{n}")) for n in seeds])
    together = timed(lambda: command(train.format(seed, "together --seeds 8")))
    ours, theirs = ([weights(f"{name}/seed_{n}") for n in seeds] for name in ("together", "apart"))
    print(f"eight commands {apart}, --seeds 8 {together}: {together.wall / apart.wall:.2f}")
    print(f"different policies: {len(set(ours))}; the same as the commands': {ours == theirs}")
    return together.wall <= apart.wall / 2 and len(set(ours)) == 8 and ours == theirs


def chunk(seed: int) -> bool:
    dispatch_inline()  # As the command line does.
    import jax
    import jax.numpy as jnp

    from vibe_rl.accel.compiler_options import compiler_options
    from vibe_rl.configs import PRESETS
    from vibe_rl.env import make
    from vibe_rl.runner.collect.collector import counter
    from vibe_rl.runner.plan import planned
    from vibe_rl.workers import cores

    config = PRESETS["cartpole_ppo"][1]
    usual = jax.default_device(jax.devices()[0])  # As in a worker's thread, with all the cores.
    with usual, planned(make(config.env_id), config.algo, config.runner) as plan:
        collector, options = plan.collector, compiler_options(small=True, replays=False)
        state, (agent, key, iterations) = collector.initial_state(), collector._settings

    def loop(state: Any, key: jax.Array) -> Any:
        return collector._run_chunk(state, agent, key, iterations, counter(0), jnp.int32(30))

    keys = [jax.random.fold_in(key, seed + n) for n in range(8)]
    states = jax.tree.map(lambda x: jnp.stack([x] * 8), state)
    single, batched = (jax.jit(f, compiler_options=options) for f in (loop, jax.vmap(loop)))

    def one(key: jax.Array) -> Any:
        return jax.block_until_ready(single(state, key))

    with ThreadPoolExecutor(cores()) as pool:
        ways = {
            "in turn": lambda: [one(key) for key in keys],
            "threads": lambda: list(pool.map(one, keys)),
            "vmap": lambda: jax.block_until_ready(batched(states, jnp.stack(keys))),
        }
        best = {}
        for name, way in ways.items():
            way()
            best[name] = min(timed(way) for _ in range(3))
            print(f"{name}: {best[name]}")
    return best["threads"] < best["vmap"]


def tune(seed: int) -> bool:
    poor = f"cartpole_ppo --algo.lr 1e-6 --runner.seed {seed}"
    print("before:", command(f"train {poor} --seeds 3 --run-dir poor").splitlines()[1])

    def ended(log: str) -> list[int]:
        return [*map(int, re.findall(r"Trial (\d+) [swf]", Path(log).read_text()))]

    def logs(numbers: list[int]) -> dict[Path, bytes]:
        found = (Path(f"search/trials/trial_{n}").glob("*/logs/*") for n in numbers)
        return {path: path.read_bytes() for paths in found for path in paths}

    search = started(f"tune {poor} --run-dir search", "first.log")
    wait_until(lambda: len(ended("first.log")) >= 10, search, "first.log")
    time.sleep(1)  # So that the next trial is under way.
    search.kill()
    search.wait()
    first = ended("first.log")
    before = logs(first)
    if started("resume search", "second.log").wait():
        sys.exit(Path("second.log").read_text())
    second, output = ended("second.log"), Path("second.log").read_text()
    with Path("search/trials.csv").open() as file:
        rates = {row["algo.lr"] for row in csv.DictReader(file)}
    once = sorted(first + second) == list(range(20)) and logs(first) == before and len(rates) == 20
    scores = [read_metrics(run)[-1]["eval_return"] for run in Path("search/test").glob("*/seed_*")]
    print(output[output.index("trials: ") :], end="")
    print(f"{len(first)} trials before the kill and {len(second)} after; each once: {once}")
    print("fresh seeds:", scores)
    return once and sum(scores) / len(scores) >= SOLVED


def ray(seed: int) -> bool:
    train = f"train cartpole_ppo --seeds 4 --runner.seed {seed}"
    command(f"{train} --run-dir plain")
    os.environ["HOME"] = str(Path.cwd())  # Ray keeps a token there.
    driver = started(f"{train} --ray --run-dir ray", "ray.log")
    victim = RunDir.at(f"ray/seed_{seed}")
    wait_until(lambda: len(victim.list_checkpoints()) >= 2, driver, "ray.log")
    family, log = driver.children(recursive=True), str(victim.log_path().resolve())
    saved = victim.log_path().read_text().splitlines()[:10]
    killed = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            if any(file.path == log for file in process.open_files()):
                process.kill()
                killed += 1
    step, unfinished = victim.list_checkpoints()[-1][0], not victim.policy_path.exists()
    status = driver.wait()
    print(Path("ray.log").read_text())
    # Rows hold their wall time, so those of a run that had started again would differ.
    resumed = victim.log_path().read_text().splitlines()[:10] == saved
    same = all(
        weights(f"ray/seed_{n}") == weights(f"plain/seed_{n}") for n in range(seed, seed + 4)
    )
    left = [p for p in psutil.wait_procs(family, timeout=10)[1] if p.status() != "zombie"]
    print(f"killed {killed} worker with a checkpoint at step {step:,}; resumed: {resumed}")
    print(f"the same policies as without Ray: {same}; processes left: {len(left)}")
    return (status, killed, left) == (0, 1, []) and unfinished and resumed and same


def main() -> int:
    checks = {check.__name__: check for check in (speed, chunk, tune, ray)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("check", nargs="?", choices=checks, default="speed")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return 0 if checks[args.check](args.seed) else 1


if __name__ == "__main__":
    sys.exit(main())

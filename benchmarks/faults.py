"""Strikes short runs with a fault at a random moment, and then resumes them.

Every run must end or resume, none may hang or leave a process, and a run on a JAX environment must
end with the bytes of one that was never struck. It needs Linux.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from kills import COMMAND, fingerprint
from vibe_rl.checkpoint import list_steps
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir

SECONDS_TO_HANG = 120
SECONDS_TO_LEAVE = 5
GYMNASIUM = "--env-id gymnasium:CartPole-v1 --runner.eval_episodes 2"
RUNS = {
    "JAX, PPO": "cartpole_ppo --runner.total_timesteps 1e5",
    "JAX, DQN": "gridworld_dqn --runner.total_timesteps 2e4",
    "JAX, seeds": "cartpole_ppo --runner.total_timesteps 6e4 --seeds 2 --workers 2",
    "Gymnasium": f"ppo {GYMNASIUM} --runner.total_timesteps 2e4",
    "Gymnasium, subprocesses": "q_learning --env-id FrozenLake-v1 --runner.eval_episodes 2 "
    "--runner.num_envs 2 --runner.total_timesteps 6e3 --runner.subprocess_envs",
    "Gymnasium, seeds": f"ppo {GYMNASIUM} --runner.total_timesteps 1e4 --seeds 2 --workers 2",
}
WITH_WORKERS = ("Gymnasium, subprocesses", "Gymnasium, seeds")
# A limit on the size of files would tear Python's own cache too.
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}


class Command:
    """In a session of its own, with both its streams in a pipe."""

    def __init__(self, args: list[str]) -> None:
        self._reader, writer = os.pipe()
        self.process = subprocess.Popen(
            [*COMMAND, *args], stdout=writer, stderr=writer, env=ENVIRONMENT, start_new_session=True
        )
        os.close(writer)
        os.set_blocking(self._reader, False)
        self.output, self._reading = b"", True

    def wait(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Return whether the command has ended."""
        deadline = time.monotonic() + seconds
        while True:
            ended = self.process.poll() is not None
            with contextlib.suppress(BlockingIOError):
                self.output += os.read(self._reader, 2**20) if self._reading else b""
            if ended or until() or time.monotonic() >= deadline:
                return ended
            time.sleep(0.005)

    def family(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid and process.status() != "zombie":
                    found.append(process)
        return found

    def close_pipe(self) -> bool:
        if self._reading:
            self._reading = False
            os.close(self._reader)
        return True

    def signal_all(self, number: int) -> bool:
        os.killpg(self.process.pid, number)
        return True

    def signal_parent(self, number: int) -> bool:
        self.process.send_signal(number)
        return True

    def kill_worker(self) -> bool:
        with contextlib.suppress(psutil.Error):
            if workers := [one for one in self.family() if "spawn_main" in str(one.cmdline())]:
                random.choice(workers).kill()
                return True
        return False

    def fill_disk(self) -> bool:
        """No file can grow any more, which fails a write as a full disk does."""
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.rlimit(resource.RLIMIT_FSIZE, (100, 100))
        return True

    def end(self) -> tuple[bool, int]:
        """Whether it hung, and how many processes it left."""
        hung = not self.wait(SECONDS_TO_HANG)
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        while (left := self.family()) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in left:
            process.kill()
        self.close_pipe()
        return hung, len(left)


FAULTS: dict[str, Callable[[Command], bool]] = {
    "SIGTERM to the parent": lambda command: command.signal_parent(signal.SIGTERM),
    "SIGINT to all": lambda command: command.signal_all(signal.SIGINT),
    "SIGKILL of the parent": lambda command: command.signal_parent(signal.SIGKILL),
    "SIGKILL of a worker": Command.kill_worker,
    "Closed pipe": Command.close_pipe,
    "Full disk": Command.fill_disk,
}


@dataclasses.dataclass
class Reference:
    before: float  # Seconds until the run's directory has its config.
    after: float
    ending: list[object]


def members(folder: Path) -> list[RunDir]:
    return [RunDir.at(path) for path in sorted(folder.glob("seed_*")) or [folder]]


def ending(kind: str, folder: Path) -> list[object]:
    """On Gymnasium, only the last step and the log's order can be held to an unbroken run's."""
    if kind.startswith("JAX"):
        return [fingerprint(run) for run in members(folder)]
    found: list[object] = []
    for run in members(folder):
        steps = [row["step"] for row in read_metrics(run) if "sps" in row]
        found += [list_steps(run.checkpoints)[-1], steps, run.policy_path.exists()]
    return found


def train(kind: str, folder: Path) -> list[str]:
    return ["train", *RUNS[kind].split(), "--run-dir", str(folder)]


def unbroken(kind: str, folder: Path) -> Reference:
    """The second of two runs, so that its times are those with compiled code in the cache."""
    for place in (folder / "cold", folder / "warm"):
        began, command = time.monotonic(), Command(train(kind, place))
        command.wait(SECONDS_TO_HANG, (place / "config.json").exists)
        before = time.monotonic() - began
        if any(command.end()) or command.process.returncode:
            sys.exit(command.output.decode())
    return Reference(before, time.monotonic() - began - before, ending(kind, place))


def struck(
    kind: str, fault: str, reference: Reference, folder: Path, seed: int
) -> dict[str, float]:
    """One fault in five comes during start-up. A run that ends before its fault is not counted."""
    rng = random.Random(seed)
    for attempt in itertools.count():
        place = folder / str(attempt)
        command = Command(train(kind, place))
        if rng.random() < 0.2:
            ended = command.wait(rng.uniform(0, reference.before))
        else:
            command.wait(SECONDS_TO_HANG, (place / "config.json").exists)
            ended = command.wait(rng.uniform(0, reference.after))
        if not ended and FAULTS[fault](command):
            break
        if not ended:  # It had no worker at that moment.
            command.signal_all(signal.SIGKILL)
        command.end()
    began = time.monotonic()
    command.wait(SECONDS_TO_HANG)
    seconds, (hung, left) = time.monotonic() - began, command.end()
    status, output = command.process.returncode, command.output
    if status:
        started = (place / "config.json").exists()
        again = Command(
            ["resume", str(place)] if started else [*train(kind, place), "--runner.resume"]
        )
        more = again.end()
        hung, left, output = hung or more[0], left + more[1], output + again.output
    finished = not status or again.process.returncode == 0
    same = finished and ending(kind, place) == reference.ending
    result = {"runs": 1, "ended": not status, "resumed": bool(status) and finished, "hung": hung}
    result |= {"left": left, "same": same, "jax": kind.startswith("JAX")}
    if hung or left or not same or b"Traceback" in output:
        print(f"{kind}, {fault}: status {status}, {result}\n{output.decode()}", file=sys.stderr)
    return result | {"seconds": seconds * bool(status)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    # A shell's background job starts with SIGINT ignored, and the commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    pairs = [(k, f) for f in FAULTS for k in RUNS if "worker" not in f or k in WITH_WORKERS]
    pairs += [pair for pair in pairs if "worker" in pair[1]] * 2  # Each fault as often.
    random.Random(args.seed).shuffle(pairs)
    plan = list(itertools.islice(itertools.cycle(pairs), args.runs))
    totals: dict[str, collections.Counter[str]] = {fault: collections.Counter() for fault in FAULTS}
    lock = threading.Lock()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(args.jobs) as pool:
        ENVIRONMENT["JAX_COMPILATION_CACHE_DIR"] = f"{root}/cache"
        found = pool.map(lambda kind: unbroken(kind, Path(root, kind)), RUNS)
        references = dict(zip(RUNS, found, strict=True))

        def one(number: int) -> None:
            kind, fault = plan[number]
            folder = Path(root, str(number))
            result = struck(kind, fault, references[kind], folder, args.seed * 10**6 + number)
            with lock:
                total = totals[fault]
                total["longest"] = max(total["longest"], result.pop("seconds"))
                total.update(result | {"exact": result["jax"] and result["same"]})
                print(f"{number + 1} of {len(plan)}: {kind}, {fault}", file=sys.stderr)

        list(pool.map(one, range(len(plan))))

    print("| Fault | Runs | Ran on to the end | Resumed | Hung | Processes left |", end="")
    print(" JAX runs with the same bytes | Longest time to stop |\n" + "|---" * 8 + "|")
    for fault, t in totals.items():
        counts = " | ".join(str(+t[name]) for name in ("runs", "ended", "resumed", "hung", "left"))
        longest = f"{t['longest']:.1f} s" if t["resumed"] else ""
        print(f"| {fault} | {counts} | {+t['exact']} of {+t['jax']} | {longest} |")
    return int(any(t["same"] < t["runs"] or t["hung"] or t["left"] for t in totals.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Full disks, kills and other devices, each in a process of its own."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vibe_rl.checkpoint import CheckpointManager, list_steps, load_checkpoint, load_metadata


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-Bc", code],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
    )


def test_importing_and_listing_load_nothing_heavy():
    result = python("""
import sys, vibe_rl.checkpoint, vibe_rl.metrics, vibe_rl.run_dir
vibe_rl.checkpoint.list_steps(".")
print([name for name in ("jax", "orbax", "wandb", "tensorboardX") if name in sys.modules])
""")
    assert result.stdout == "[]\n", result.stderr


def test_a_full_disk_is_reported_and_costs_no_checkpoint():
    result = python("""
import resource, numpy as np
from vibe_rl.checkpoint import CheckpointManager
from vibe_rl.errors import StorageError

def save_until_told():
    while True:
        manager.save(7, 0)

manager = CheckpointManager("saves", max_to_keep=1, save_interval_steps=10)
manager.save(10, np.zeros(3))
manager.mark_best(10)
manager.wait()
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for step, report in ((10, manager.wait), (20, save_until_told), (30, manager.close)):
    manager.save(step, np.random.rand(100_000), force=True)
    try:
        report()
    except StorageError as error:
        print(error)
""")
    assert result.stdout.splitlines() == [
        f"Could not write {Path.cwd()}/saves/step_{step}: File too large." for step in (10, 20, 30)
    ], result.stderr
    assert result.stderr == ""
    assert load_checkpoint("saves", np.ones(3)).tolist() == [0, 0, 0]
    assert {path.name for path in Path("saves").iterdir()} == {"best", "best_step.txt", "step_10"}


def test_the_last_write_finishes_without_a_close():
    result = python("""
import numpy as np
from vibe_rl.checkpoint import CheckpointManager
manager = CheckpointManager("saves")
manager.save(1, np.zeros(3))
manager.save(2, np.ones(3))
""")
    if (3, 12) <= sys.version_info < (3, 12, 3):  # These start no threads once exiting.
        assert "Close the manager before exiting" in result.stderr
    else:
        assert (list_steps("saves"), result.stderr) == ([1, 2], "")


def test_every_moment_of_a_save_or_a_prune_leaves_whole_checkpoints():
    # A copy taken before each change to the directory is what a kill at that moment would leave.
    result = python("""
import itertools, shutil, sys, threading, numpy as np
from vibe_rl.checkpoint import CheckpointManager

manager = CheckpointManager("saves", max_to_keep=1)
manager.save(1, np.full(3, 1), metadata={"value": 1})
manager.mark_best(1)
manager.wait()
count, busy = itertools.count(), threading.Lock()

def photograph(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir", "os.symlink") and busy.acquire(False):
        try:
            shutil.copytree("saves", f"moments/{next(count)}", symlinks=True)
        except shutil.Error:
            pass
        busy.release()

sys.addaudithook(photograph)
manager.save(1, np.full(3, 2), metadata={"value": 2}, force=True)
manager.save(2, np.full(3, 3), metadata={"value": 3})
manager.mark_best(2)
manager.close()
""")
    assert result.returncode == 0, result.stderr
    seen = set()
    for moment in Path("moments").iterdir():
        with CheckpointManager(moment, max_to_keep=None) as manager:
            values = tuple(load_metadata(moment, step)["value"] for step in manager.all_steps())
            if values not in seen:
                assert manager.restore(None, np.zeros(3, int)).tolist() == [values[-1]] * 3
            seen.add(values)
            assert manager.best_step() in manager.all_steps()
            manager.save(9, 0)
        assert not list(moment.glob(".*"))
        assert all(len(list(step.glob("arrays-*"))) <= 1 for step in moment.glob("step_*"))
    assert seen == {(1,), (2,), (2, 3), (3,)}


def test_a_real_kill_during_a_write():
    result = python("""
import os, signal, numpy as np
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from vibe_rl.checkpoint import CheckpointManager

manager = CheckpointManager("saves", max_to_keep=1)
manager.save(1, np.ones(3))
manager.wait()
manager.save(2, np.zeros(10_000_000))
while not list(Path("saves").glob(".unfinished-*")):
    pass
os.kill(os.getpid(), signal.SIGKILL)
""")
    assert result.returncode == -9, result.stderr
    with CheckpointManager("saves", max_to_keep=1) as manager:
        assert manager.restore(None, np.zeros(3)).tolist() == [1, 1, 1]
        manager.save(2, 0)
    assert [path.name for path in Path("saves").iterdir()] == ["step_2"]


def test_process_zero_saves_alone_and_every_process_restores():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = """
import os, time, jax, numpy as np
from vibe_rl.checkpoint import list_steps, load_checkpoint, save_checkpoint
from vibe_rl.errors import UsageError

address = os.environ["ADDRESS"]
jax.distributed.initialize(
    address, 2, int(os.environ["PROCESS"]),
    coordinator_bind_address=address, cluster_detection_method="deactivate",
)
try:
    save_checkpoint("saves", np.arange(3), step=1)
except UsageError as error:
    print(error)
while not list_steps("saves"):
    time.sleep(0.05)
print(load_checkpoint("saves", np.zeros(3, int)))
"""
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(
            lambda process: python(code, ADDRESS=address, PROCESS=process, JAX_PLATFORMS="cpu"),
            "01",
        )
    assert first.stdout.endswith("[0 1 2]\n"), first.stderr
    assert second.stdout.endswith("this is process 1.\n[0 1 2]\n"), second.stderr


def test_the_template_decides_the_devices():
    result = python(
        """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from vibe_rl.checkpoint import load_checkpoint, save_checkpoint

def spread(count):
    return NamedSharding(Mesh(jax.devices()[:count], "x"), PartitionSpec("x"))

tree = (np.arange(4), jax.random.split(jax.random.key(0), 4))
save_checkpoint("saves", jax.device_put(tree, spread(4)), step=1)
found = load_checkpoint("saves", jax.device_put(tree, spread(2)))
print(found[0].tolist(), [len(leaf.devices()) for leaf in found])
""",
        JAX_PLATFORMS="cpu",
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )
    assert result.stdout == "[0, 1, 2, 3] [2, 2]\n", result.stderr

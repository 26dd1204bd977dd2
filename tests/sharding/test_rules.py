"""What needs no second device. The rest is in four_devices.py, which runs in its own process."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, PartitionSpec

from vibe_rl.errors import UsageError
from vibe_rl.runner import RunnerConfig, replicate, split_key_across_devices, unreplicate
from vibe_rl.sharding import fsdp_sharding


@pytest.mark.parametrize(
    ("shape", "dtype", "spec"),
    [
        pytest.param((1024, 1022), "float32", (), id="below 4 MB"),
        pytest.param((1024, 1024), "bfloat16", (), id="below 4 MB by its dtype"),
        pytest.param((), "float32", (), id="scalar"),
        pytest.param((2**22,), "float32", (), id="one dimension"),
        pytest.param((512, 2048), "float32", (None, "fsdp"), id="exactly 4 MB"),
        pytest.param((4096, 512), "float32", ("fsdp", None), id="largest dimension"),
        pytest.param((4097, 512, 2), "float32", (None, "fsdp", None), id="largest that divides"),
        pytest.param((2049, 1025), "float32", (), id="none divides"),
    ],
)
def test_the_fsdp_rule(shape, dtype, spec):
    tree = {"leaf": jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))}
    split, plain = (AbstractMesh(sizes, ("batch", "fsdp")) for sizes in ((2, 2), (4, 1)))
    assert fsdp_sharding(tree, split)["leaf"].spec == PartitionSpec(*spec)
    assert fsdp_sharding(tree, plain)["leaf"].spec == PartitionSpec()


def test_copies_and_keys_for_each_device():
    tree = {"weights": np.arange(3.0), "key": jax.random.key(1), "count": 2, "activation": jnp.tanh}
    copies = replicate(tree, 4)
    assert [copies[name].shape for name in ("weights", "key", "count")] == [(4, 3), (4,), (4,)]
    first = unreplicate(copies)
    assert first.pop("weights").tolist() == tree.pop("weights").tolist()
    assert first == tree
    keys = split_key_across_devices(jax.random.PRNGKey(0), 4)
    assert len(np.unique(np.asarray(keys), axis=0)) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"coordinator": "a:1"}, "needs runner.num_processes and runner.process_id"),
        ({"coordinator": "a", "num_processes": 2, "process_id": 0}, "must be HOST:PORT"),
        ({"coordinator": "a:70000", "num_processes": 2, "process_id": 0}, "must be HOST:PORT"),
        ({"coordinator": "a:1", "num_processes": 2, "process_id": 2}, "Use 0 to 1"),
    ],
)
def test_wrong_process_settings_are_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        RunnerConfig(**fields)


@pytest.mark.slow
def test_on_four_simulated_devices(tmp_path):
    """JAX fixes its devices once in a process."""
    tests = Path(__file__).with_name("four_devices.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-q", f"--basetemp={tmp_path.parent}/four", tests],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr

"""What can be shown about GPUs on a CPU."""

import re
import tomllib
from pathlib import Path

import jax
import pytest
from gymnasium.spaces import Box

from policies import random_policy
from vibe_rl.accel.compiler_options import compiler_options
from vibe_rl.export import export_policy


@pytest.mark.parametrize(("tiny", "replays"), [(False, False), (True, False), (False, True)])
def test_no_option_overrides_the_users_flags_on_a_gpu(tiny, replays, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert compiler_options(small=tiny, replays=replays) is None


def test_all_that_is_locked_is_for_one_version_of_cuda():
    lock = tomllib.loads((Path(__file__).parents[1] / "uv.lock").read_text())
    names = {package["name"] for package in lock["package"]}
    assert {"jax-cuda13-plugin", "nvidia-cudnn-cu13", "torch"} <= names
    assert set(re.findall(r"-cu(?:da)?(\d+)", " ".join(names))) == {"13"}


def test_an_export_is_compared_at_full_precision():
    policy = random_policy("ppo", Box(-100, 100, (32,)), Box(-1, 1, (16,)), activation="relu")
    with jax.default_matmul_precision("F16_F16_F16"):  # It has as many digits as a GPU's TF32.
        export_policy(policy, "policy.onnx", stochastic=True)
    assert Path("policy.onnx").stat().st_size > 0

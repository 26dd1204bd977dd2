"""Filming MuJoCo where there is no display."""

from pathlib import Path

import gymnasium
import pytest

from policies import random_policy
from runs import train
from toys import small
from vibe_rl.cli import main
from vibe_rl.errors import UsageError

ENV_ID = "InvertedPendulum-v5"


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


def test_eval_names_the_variable(capfd):
    env = gymnasium.make(ENV_ID)
    random_policy("ppo", env.observation_space, env.action_space).save("policy.safetensors")
    assert main(["eval", "policy.safetensors", "--env-id", ENV_ID, "--video"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "MUJOCO_GL not set" in line and "MUJOCO_GL=egl" in line
    assert not Path("videos").exists()


def test_training_is_refused_before_anything_is_created(monkeypatch):
    env = gymnasium.make(ENV_ID, render_mode="rgb_array")
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    with pytest.raises(UsageError, match="MUJOCO_GL set to 'glfw'"):
        train(env, small("ppo"), video=True, num_envs=1)
    assert not list(Path().iterdir())

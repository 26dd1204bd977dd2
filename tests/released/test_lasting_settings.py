"""What the release began under Stable-Baselines3's names goes on with the maths that it had."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import vibe_rl
from released import cases
from released.test_files import assert_close, assert_learned_as_the_release_did
from runs import STORED
from vibe_rl import sb3
from vibe_rl.cli import main
from vibe_rl.configs.flags import parse_train
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecNormalize

# With FLAGS, it gives the settings of the release's run "ppo".
ZOO = """Pendulum-v1:
  n_timesteps: 128
  n_steps: 8
  batch_size: 4
  n_epochs: 2
  learning_rate: lin_0.01
  ent_coef: 0.01
  vf_coef: 0.25
  normalize: true
  policy_kwargs: dict(net_arch=[8])
"""
FLAGS = ["--config", "ppo.yml", "--env-kwargs", "max_steps=11", "--algo.cnn_channels", "16,32,32"]


@pytest.fixture
def flags():
    Path("ppo.yml").write_text(ZOO)
    shutil.copytree(cases.RELEASE / "ppo", "run")
    runner = json.loads(Path("run/config.json").read_text())["runner"]
    names = ("seed", "buffer_size", "warmup_steps", "num_envs", "eval_episodes", "plot")
    return [*FLAGS, *(f"--runner.{name}={runner[name]}" for name in names)]


def maths(*args):
    algo = parse_train(args, prog="x").config.algo
    return algo.conventions, algo.rescale_actions, algo.optimizer_eps


def test_repeating_the_command_of_a_zoo_run_continues_it(flags, capsys):
    resume = [*flags, "--run-dir", "run", "--runner.resume"]
    assert main(["train", *resume, "--algo.rescale_actions", "false"]) == 2
    assert "algo.rescale_actions was true and is now false" in capsys.readouterr().err
    assert main(["train", *resume]) == 0
    assert_learned_as_the_release_did("ppo", vibe_rl.load_policy("run"))
    assert maths(*resume) == ("native", True, None)  # Although config.json has been rewritten.


def test_only_a_resume_takes_the_stored_maths(flags):
    elsewhere = "--runner.checkpoint_dir", "run/checkpoints", "--runner.resume"
    assert maths(*flags, *elsewhere) == ("native", True, None)
    assert maths(*flags, "--run-dir", "run", "--runner.overwrite") == ("sb3", False, 1e-5)
    assert maths(*flags, "--run-dir", "new", "--runner.resume") == ("sb3", False, 1e-5)


@pytest.mark.slow
def test_a_model_with_box_actions_and_value_clipping_learns_on_as_it_would_have():
    """The release saved it at step 32, loaded it as here, and saved its policy at step 64."""
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    before = vibe_rl.load_policy(STORED / "sb3_box_v1.zip")
    sb3.PPO.load(STORED / "sb3_box_v1.zip", env).save("again")
    model = sb3.PPO.load("again", env)
    obs = np.eye(3)
    np.testing.assert_array_equal(model.predict(obs, deterministic=True)[0], before(obs))
    expected = vibe_rl.load_policy(STORED / "sb3_box_v1_later.safetensors")
    model.learn(32, reset_num_timesteps=False)
    assert_close(cases.weights(model.policy), cases.weights(expected))

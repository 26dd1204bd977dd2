"""tools/ppo_speednik.py, from its flags to its files."""

import importlib.util
import math
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vibe_rl
from vibe_rl.algorithms.losses import explained_variance
from vibe_rl.cleanrl import main
from vibe_rl.cleanrl.agent_file import agent_arrays
from vibe_rl.cleanrl.flags import parse_flags
from vibe_rl.cleanrl.settings import train_config
from wandb_files import wandb_rows

SCRIPT = Path(__file__).parents[2] / "tools" / "ppo_speednik.py"
LOSSES = [
    "value_loss",
    "policy_loss",
    "entropy",
    "old_approx_kl",
    "approx_kl",
    "clipfrac",
    "explained_variance",
]
CHARTS = ["SPS", "learning_rate", "episodic_return", "episodic_length"]
TAGS = {f"losses/{name}" for name in LOSSES} | {f"charts/{name}" for name in CHARTS}
GAME = """
import gymnasium
gymnasium.register("speednik/Hillside-v0", "gymnasium.envs.classic_control:PendulumEnv",
                   max_episode_steps=10)
"""
NESTED_GAME = """
import gymnasium
def game():
    space = gymnasium.spaces.Dict(push=gymnasium.spaces.Discrete(2))
    pole = gymnasium.make("CartPole-v1").unwrapped
    return gymnasium.wrappers.TransformAction(pole, lambda action: action["push"], space)
gymnasium.register("speednik/Hillside-v0", game, max_episode_steps=10)
"""


@pytest.fixture
def speednik(tmp_path, monkeypatch):
    """The file that registers an installed game's environments."""
    (tmp_path / "speednik").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "speednik" / "env_registration.py"
    gymnasium.registry.pop("speednik/Hillside-v0", None)
    for name in ("speednik", "speednik.env_registration"):
        sys.modules.pop(name, None)


def config_of(flags=""):
    return train_config(parse_flags(flags.split()))


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """The finished process, and its run."""
    home = tmp_path_factory.mktemp("smoke")
    flags = "--env-id speednik/Hillside-v0 --total-timesteps 10000 --num-envs 4 --num-steps 128"
    command = [sys.executable, "-X", "importtime", SCRIPT, *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=home)
    assert done.returncode == 0, done.stderr[-2000:]
    (runs,) = home.iterdir()
    (run,) = runs.iterdir()
    return done, run


def test_it_prints_and_logs_as_cleanrl_does(smoke):
    done, run = smoke
    assert not re.search(r"\| +(pygame|pyxel|pyglet)", done.stderr)
    out = done.stdout
    assert run.parent.name == "runs"
    assert re.fullmatch(r"speednik_Hillside-v0__ppo_speednik__1__\d+", run.name)
    assert out.startswith("speednik is not installed, so vibe-rl's own Platformer-Hillside-v0 is")
    assert len(re.findall(r"^SPS: \d+$", out, re.MULTILINE)) == 19
    for name in LOSSES:
        values = list(map(float, re.findall(rf" {name}=([^,\s]+)", out)))
        assert len(values) == 19 and all(map(math.isfinite, values))

    events = EventAccumulator(str(run)).Reload()
    assert set(events.Tags()["scalars"]) == TAGS
    rates = [event.value for event in events.Scalars("charts/learning_rate")]
    assert rates == pytest.approx([2.5e-4 * (1 - done / 19) for done in range(19)], 1e-4)
    assert events.Scalars("losses/entropy")[0].value == pytest.approx(math.log(8), abs=0.01)
    printed = re.findall(r"global_step=(\d+), episodic_return=\S+, episodic_length=(\d+)", out)
    logged = [(event.step, event.value) for event in events.Scalars("charts/episodic_length")]
    assert logged == [tuple(map(int, pair)) for pair in printed] and len(logged) >= 16


def test_the_saved_file_acts_as_our_policy_in_plain_torch(smoke):
    torch = pytest.importorskip("torch")
    nn, run = torch.nn, smoke[1]

    def mlp(outputs):
        hidden = nn.Linear(62, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
        return nn.Sequential(*hidden, nn.Linear(64, outputs))

    agent = nn.ModuleDict({"critic": mlp(1), "actor": mlp(8)})
    agent.load_state_dict(torch.load(run / "ppo_speednik.pt", weights_only=True))
    policy = vibe_rl.load_policy(run)
    moments = policy._weights.normalizer
    spread = np.random.default_rng(0).uniform(-3, 3, (2000, 62)) * np.sqrt(moments.var)[None]
    obs = (moments.mean[None] + spread).astype(np.float32)
    with torch.no_grad():
        logits, values = (agent[name](torch.tensor(obs)).numpy() for name in ("actor", "critic"))
    assert logits.argmax(axis=1).tolist() == policy(obs).tolist()
    assert len(set(policy(obs))) == 8
    ours = policy._weights.network(moments.normalize(obs))[1]
    assert values[:, 0] == pytest.approx(np.asarray(ours), abs=1e-3)


def test_its_run_can_be_filmed_as_a_gif(smoke, monkeypatch, capsys):
    film = runpy.run_path(str(SCRIPT.with_name("platformer_gif.py")))["main"]
    monkeypatch.setattr(sys, "argv", ["gif", str(smoke[1]), "--start", "0.2", "--seconds", "0.4"])
    assert film() == 0
    with Image.open("platformer.gif") as gif:
        assert (gif.size, gif.n_frames) == ((480, 272), 6)
    sys.argv[-1] = "1e9"
    assert film() == 2
    assert "--seconds must be from 0 to 60" in capsys.readouterr().err
    sys.argv[-2:] = "--output", "film.mp4"
    assert film() == 2
    assert "--output must end in .gif" in capsys.readouterr().err


def test_an_installed_speednik_is_used_and_tracked_and_torch_is_optional(
    speednik, capsys, monkeypatch
):
    speednik.write_text(GAME)
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "torch" else find_spec(name, *a),
    )
    flags = ["--total-timesteps", "128", "--num-steps", "16", "--exp-name", "../a b", "--track"]
    assert main(flags) == 0
    out, (run,) = capsys.readouterr().out, Path("runs").iterdir()
    assert "vibe-rl's own" not in out
    assert out.count("episodic_length=10\n") == 12
    assert "torch is not installed, so ppo_speednik.pt is not written" in out
    assert not list(run.glob("*.pt"))
    (record,) = run.glob("wandb/*-run-*/*.wandb")
    assert set().union(*wandb_rows(record)) > TAGS

    # Box actions: the last layer gives them in the space's own range, here -2 to 2.
    policy = vibe_rl.load_policy(run)
    arrays, obs = agent_arrays(policy), np.array([[0.6, 0.8, 1.0], [0.0, -1.0, -2.0]], np.float32)
    x = obs
    for place in (0, 2, 4):
        x = np.tanh(x) if place else x
        x = x @ arrays[f"actor.{place}.weight"].T + arrays[f"actor.{place}.bias"]
    assert x == pytest.approx(policy(obs), rel=1e-3, abs=1e-6)


def test_a_broken_speednik_gives_way_to_our_stage(speednik, capsys):
    speednik.write_text("from os import missing_function")
    assert config_of("--env-id speednik/Pipeworks-v0").env_id == "Platformer-Pipeworks-v0"
    (line,) = capsys.readouterr().out.splitlines()
    assert "does not import" in line and "missing_function" in line


def test_the_defaults_are_cleanrls():
    config = config_of()
    algo, runner = config.algo, config.runner
    assert (runner.seed, runner.total_timesteps, runner.video) == (1, 500_000, False)
    assert (algo.num_envs, algo.n_steps, algo.n_minibatches, algo.n_epochs) == (4, 128, 4, 4)
    assert (algo.lr, algo.lr_schedule, algo.max_grad_norm) == (2.5e-4, "linear", 0.5)
    assert (algo.gamma, algo.gae_lambda, algo.ent_coef, algo.vf_coef) == (0.99, 0.95, 0.01, 0.5)
    assert (algo.clip_eps, algo.clip_vf, algo.target_kl) == (0.2, 0.2, None)
    assert algo.normalize_obs and algo.normalize_reward and algo.normalize_advantage


def test_actions_that_the_file_cannot_hold_still_leave_a_policy(speednik, capsys):
    pytest.importorskip("torch")
    speednik.write_text(NESTED_GAME)
    assert main(["--total-timesteps", "64", "--num-steps", "16"]) == 0
    out, (run,) = capsys.readouterr().out, Path("runs").iterdir()
    assert "ppo_speednik.pt is not written. The format torch takes no Dict or Tuple" in out
    assert set(vibe_rl.load_policy(run)([0.0, 0.0, 0.0, 0.0])) == {"push"}


def test_flags_reach_the_config():
    off = "--no-anneal-lr --no-norm_adv --no-clip-vloss --no-cuda --no-torch-deterministic"
    config = config_of(f"{off} --env-id CartPole-v1 --total_timesteps 1e4 --target-kl 0.03")
    algo = config.algo
    assert (algo.lr_schedule, algo.normalize_advantage, algo.clip_vf) == ("constant", False, None)
    assert 1.5 * algo.target_kl == pytest.approx(0.03)
    assert (config.env_id, config.runner.total_timesteps) == ("CartPole-v1", 10_000)
    config = config_of("--clip-coef 0.1 --target-kl None --capture-video")
    assert (config.algo.clip_vf, config.algo.target_kl, config.runner.video) == (0.1, None, True)
    assert parse_flags(["--wandb-entity", "None"]).wandb_entity is None


@pytest.mark.parametrize(("flag", "platforms"), [("--cuda", "cuda,cpu"), ("--no-cuda", "cpu")])
def test_the_platform_is_chosen_before_jax_is_imported(flag, platforms, monkeypatch):
    seen = []
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    monkeypatch.setattr(
        "vibe_rl.cleanrl.apply_jax_settings", lambda: seen.append(os.environ["JAX_PLATFORMS"])
    )
    monkeypatch.setattr("vibe_rl.cleanrl.script.run", lambda flags: None)
    assert main([flag]) == 0
    assert seen == [platforms]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning-rate nan", "--learning-rate"),
        ("--num-envs 0", "--num-envs"),
        ("--lr 1", "--lr"),
        ("--env-id CartPole-v1 --total-timesteps 100", "--total-timesteps is 100"),
        ("--env-id speednik/Skybridge-v0", "Choose from speednik/Endless-v0, speednik/Hillside-v0"),
        ("--env-id Nothing-v0", "Nothing-v0"),
    ],
)
def test_a_mistake_names_the_flag_and_leaves_nothing(flags, message, capsys):
    assert main(flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_explained_variance():
    target = jnp.array([1.0, 3.0, 5.0, 7.0])  # Its variance is 5, and that of the errors is 1.
    assert explained_variance(jnp.array([2.0, 2.0, 6.0, 6.0]), target) == pytest.approx(0.8)
    assert explained_variance(target, jnp.ones(4)) == 0

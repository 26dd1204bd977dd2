"""The preset that chooses."""

import dataclasses
import json
import logging
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary

import vibe_rl
from puzzles import Guess, GymPuzzle
from runs import train
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.algorithms import PPO, PPOConfig, register
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.cli import main
from vibe_rl.configs import cli
from vibe_rl.configs.overrides import resolve
from vibe_rl.experiments.jobs import Objects
from vibe_rl.runner.plan import planned

BOX = Box(-1, 1, (2,))


def chosen(env, settings=(), **objects):
    return resolve("auto", [dict(settings)], env=env, **objects).config


def budget(steps):
    return {"runner.total_timesteps": steps}


@pytest.mark.parametrize(
    ("env", "settings", "name"),
    [
        (GymToy(Toy(actions=BOX)), {}, "crossq"),
        (GymToy(Toy(actions=BOX)), budget(10**7), "ppo"),
        (GymToy(Toy(actions=Box(-np.inf, np.inf, (2,)))), {}, "ppo"),
        (GymToy(Toy(actions=MultiBinary(2))), budget(1000), "ppo"),
        (GymToy(Toy()), {}, "ppo"),
        (GymToy(Toy()), budget(10**4), "dqn"),
        (JaxToy(Toy(actions=BOX)), {}, "ppo"),
        (JaxToy(Toy(actions=BOX)), budget(1000), "crossq"),
        (GymPuzzle(Guess("channels last")), {}, "ppo"),
        (GymPuzzle(Guess("discrete", masks="obs")), {}, "q_learning"),
        (GymPuzzle(Guess("nested")), {"algo.obs_keys": ["a"]}, "q_learning"),
        (GymPuzzle(Guess("discrete")), {"runner.frame_stack": 20}, "ppo"),
    ],
)
def test_it_chooses_what_can_run_and_warns_of_nothing(env, settings, name, caplog):
    caplog.set_level(logging.INFO, "vibe_rl")
    config = chosen(env, settings)
    assert algorithm_of(config.algo).name == name
    assert f"auto chooses {name}, because" in caplog.text
    with planned(env, config.algo, config.runner, saving=True):
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_goals_data_networks_and_first_weights_steer_it():
    assert chosen("BitFlip-v0").algo.replay == "hindsight"
    assert algorithm_of(chosen("CartPole-v1", {"runner.dataset": "a.npz"}).algo).name == "dqn"
    assert algorithm_of(chosen("FrozenLake-v1", network=True).algo).name == "ppo"
    config = Objects(env=lambda: GymToy(Toy(actions=BOX))).applied("auto")[0]
    assert algorithm_of(config.algo).name == "crossq"
    source = train(GymToy(Toy(actions=BOX)), small("a2c", activation="relu"))
    for given in ({"init_from": source.policy}, {"settings": {"runner.init_from": "run"}}):
        config = chosen(GymToy(Toy(actions=BOX)), **given)
        assert (algorithm_of(config.algo).name, config.algo.activation) == ("ppo", "relu")
    with planned(GymToy(Toy(actions=BOX)), config.algo, config.runner, saving=False) as plan:
        assert plan.initial
    record = Path("run/artifacts/policy.safetensors")
    record.with_name("other").write_bytes(record.read_bytes().replace(b"a2c", b"sac"))
    with pytest.raises(vibe_rl.errors.UsageError, match="auto never chooses sac"):
        chosen("Pendulum-v1", init_from=record.with_name("other"))


def test_replay_of_images_fits_in_memory():
    config = chosen("PixelGridWorld-v0", {"runner.dataset": "a.npz", "runner.frame_stack": 16})
    assert 1_000 < config.runner.buffer_size < 300_000


def test_showing_a_file_imports_nothing_and_an_exit_is_no_success(capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("leaves_at_once.py").write_text("open('ran', 'w').close()\nraise SystemExit(0)")
    Path("a.yaml").write_text("preset: auto\nenv_id: leaves_at_once:Maze-v0")
    for flag in ("--print-config", "--help"):
        assert main(["train", "--config", "a.yaml", flag]) == 2
        assert "a.yaml:2: auto has to import" in capsys.readouterr().err
    assert not Path("ran").exists()
    assert main(["train", "--config", "a.yaml"]) == 1
    assert "called sys.exit(0)" in capsys.readouterr().err


def test_settings_win_and_a_resume_keeps_the_choice(capsys):
    words = ["train", "auto", "--env-id", "CartPole-v1", "--run-dir", "run", "--runner.no-plot"]
    words += ["--algo.batch_size", "8", "--runner.eval_every", "0", "--runner.total_timesteps"]
    assert not main([*words, "40"])
    record = json.loads(Path("run/config.json").read_text())
    assert (record["algorithm"], record["algo"]["batch_size"]) == ("dqn", 8)
    assert not main([*words, "80", "--runner.resume"])
    longer = cli([*words[1:], "1000000", "--runner.resume"])
    assert json.loads(json.dumps(dataclasses.asdict(longer.algo))) == record["algo"]
    assert main([*words, "1000000"]) == 2
    assert "ppo has no setting algo.batch_size" in capsys.readouterr().err


def test_it_needs_an_environment_and_gives_way_to_a_users_algorithm(registry, capsys):
    with pytest.raises(vibe_rl.errors.UsageError, match="auto chooses by the environment"):
        vibe_rl.train("auto")
    assert not main(["list"])
    assert "auto   " in capsys.readouterr().out
    register("auto", PPOConfig, type("Mine", (PPO,), {}))
    assert algorithm_of(cli(["auto"]).algo).name == "auto"

import os
import signal
import socket
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vibe_rl
from runs import contents, runner, timeless_rows, train
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.algorithms import QLearningConfig
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.env import registry
from vibe_rl.errors import Interrupted, RunExistsError, UsageError
from vibe_rl.experiments import train_many, train_seeds, tune
from vibe_rl.experiments.jobs import with_runner
from vibe_rl.run_dir import RunDir

ALGO = QLearningConfig(bins=5)
CONFIG = TrainConfig("GridWorld-v0", ALGO, runner(total_timesteps=1600, num_envs=8, seed=5))
FLAGS = "--runner.total_timesteps 1600 --runner.eval_every 0 --runner.checkpoint_interval 0"
TRAIN = f"train gridworld_q_learning {FLAGS} --runner.no-plot".split()

USER_FILE = """
import os

import gymnasium


class Which(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        print("noise")
        return 0, float(action), True, False, {"process": os.getpid() % 65536}


gymnasium.register("Which-v0", Which)
"""


class Risky(JaxToy):
    """About every other run of 96 steps meets a NaN."""

    def __init__(self):
        super().__init__(Toy())

    def observation_space(self, params):
        return self.toy.actions

    def reset(self, key, params):
        return 0, 0

    def step(self, key, state, action, params):
        reward = jnp.where(jax.random.uniform(key) < 0.007, jnp.nan, action)
        return 0, 0, reward, True, False, {}


def test_seeds_are_ordinary_runs_and_resume_finishes_them_all(capsys):
    def interrupt(point):
        if point.step == 320:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.4)  # For the main thread to pass it on.

    with pytest.raises(Interrupted, match=r"vibe-rl resume p$"):
        train_seeds(CONFIG, 3, run_dir="p", workers=1, callbacks=interrupt)
    assert RunDir.at("p/seed_5").list_checkpoints()[-1][0] < 1600
    assert not Path("p/seed_6").exists()

    assert main(["resume", "p", "--runner.plot"]) == 0
    assert capsys.readouterr().out.startswith("run:    p\nreturn: ")
    logs = [timeless_rows(f"p/seed_{seed}") for seed in (5, 6, 7)]
    assert logs[0] != logs[1] != logs[2] != logs[0]
    for seed, rows in zip((5, 6), logs, strict=False):
        assert rows == timeless_rows(vibe_rl.train(with_runner(CONFIG, seed=seed)).run_dir)
    assert len(list(Path("p").glob("**/reward_curve.png"))) == 4
    assert main(["eval", "p/seed_7"]) == 0

    assert (
        main(
            ["resume", "p", "--seeds", "4", "--runner.total_timesteps", "2400", "--runner.no-plot"]
        )
        == 0
    )
    assert [timeless_rows(f"p/seed_{seed}")[-1]["step"] for seed in range(5, 9)] == [2400] * 4


def test_a_parent_is_only_replaced_on_request(capsys):
    assert main([*TRAIN, "--seeds", "2", "--run-dir", "p", "--runner.checkpoint_dir", "c"]) == 0
    assert sorted(path.name for path in Path("c").iterdir()) == ["seed_0", "seed_1"]
    before = contents(".")
    again = [*TRAIN, "--seeds", "2", "--run-dir", "p", "--runner.resume"]
    for args, message in [
        ([*TRAIN, "--seeds", "2", "--run-dir", "p"], "already holds runs"),
        ([*TRAIN, "--seeds", "2", "--runner.checkpoint_dir", "c"], "seed_0 already holds"),
        ([*TRAIN, "--run-dir", "p", "--runner.overwrite"], "holds the runs of train --seeds"),
        ([*TRAIN, "--seeds", "2", "--run-dir", "p/seed_0"], "holds a single run"),
        (["resume", "p", "--algo.lr", "0.9"], "algo.lr was 0.3"),
        (["resume", "p", "--runner.total_timesteps", "800"], "already taken 1600"),
        (["resume", "p", "--runner.checkpoint_dir", "wrong"], "wrong/seed_0 holds no checkpoint"),
        (["resume", "p", "--runner.checkpoint_dir", "none"], "checkpoints holds no checkpoint"),
        ([*again, "--runner.checkpoint_dir", "wrong"], "wrong/seed_0 holds no checkpoint"),
        (again, "checkpoints holds no checkpoint"),
        (["resume", "p", "--trials", "3"], "--trials does not apply"),
        (["resume", "p/seed_0", "--seeds", "3"], "--seeds does not apply"),
    ]:
        assert main(args) == 2
        assert message in capsys.readouterr().err
    assert contents(".") == before
    Path("c").rename("moved")
    assert main(["resume", "p", "--runner.checkpoint_dir", "moved"]) == 0
    assert main([*TRAIN, "--seeds", "1", "--run-dir", "p", "--runner.overwrite"]) == 0
    assert not RunDir.at("p/seed_1").has_run()


def test_a_nan_in_some_seeds_leaves_the_others_whole(capsys, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    vibe_rl.env.register("Risky-v0", Risky)
    flags = "--runner.total_timesteps 96 --runner.eval_every 0 --runner.checkpoint_interval 0"
    line = f"train ucb_bandit --env-id Risky-v0 {flags} --runner.no-plot --runner.eval_episodes 1"
    assert main([*line.split(), "--seeds", "8", "--run-dir", "p"]) == 1
    out, err = capsys.readouterr()
    whole = [seed for seed in range(8) if RunDir.at(f"p/seed_{seed}").policy_path.exists()]
    assert 0 < len(whole) < 8
    assert f"over {len(whole)} seeds" in out
    for seed in range(8):
        assert (f"error: Seed {seed} failed. At step" in err) == (seed not in whole)


def test_many_configs_and_an_exception_that_waits_for_the_others():
    def fail(point):
        if point.config.lr == 0.5:
            raise KeyError("mine")

    other = TrainConfig("GridWorld-v0", QLearningConfig(bins=5, lr=0.5), CONFIG.runner)
    with pytest.raises(KeyError, match="mine"):
        train_many({"a": other, "b": CONFIG}, callbacks=fail, workers=1)
    assert RunDir.at("b").policy_path.exists()
    with pytest.raises(RunExistsError):
        train_many({"new": CONFIG, "b": CONFIG})
    assert not Path("new").exists()
    (result,) = train_many({"a": with_runner(other, resume=True)})
    assert (result.steps, result.score) == (1600, timeless_rows("a")[-1]["eval_return"])


@pytest.mark.parametrize("where", ["--workers 2", "--ray --workers 1"])
@pytest.mark.slow
def test_the_users_gymnasium_environment_trains_in_other_processes(where, capfd, monkeypatch):
    module = f"which_{len(where)}"
    monkeypatch.setenv("HOME", str(Path.cwd()))  # Ray keeps a token there.
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Or other tests starve its workers.
    Path(f"{module}.py").write_text(USER_FILE.replace("Which-", f"{module}-"))
    flags = "--runner.total_timesteps 64 --runner.eval_every 0 --runner.checkpoint_interval 0"
    line = f"train ucb_bandit --import {module} --env-id {module}-v0 {flags} --runner.no-plot"
    assert main([*line.split(), "--seeds", "2", "--run-dir", "p", *where.split()]) == 0
    out = capfd.readouterr().out
    assert out.startswith("run:    p\nreturn: 1.00 [1.00, 1.00] over 2 seeds")
    assert "noise" not in out
    for seed in (0, 1):
        assert timeless_rows(f"p/seed_{seed}")[0]["process"] != os.getpid() % 65536


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--seeds 0", "seeds must be from 1 to 1,000"),
        ("--seeds 2.5", "whole number"),
        ("--seeds 2 --workers 0", "workers must be from 1"),
        ("--ray", "--seeds N"),
        ("--seeds 2 --ray head", "an address is HOST:PORT"),
        ("--seeds 2 --runner.resume", "--run-dir"),
        ("--seeds 2 --runner.seed 9223372036854775807", "below 2**63"),
        ("--seeds 2 --env-id Pendulum-v1", "Use ppo"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(args, message, capsys):
    assert main([*TRAIN, *args.split()]) == 2
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("start", [train_seeds, tune])
def test_a_mistake_at_the_first_step_leaves_only_what_was_there(start):
    def refuse(point):
        raise UsageError("Mine.")

    Path("old").mkdir()
    Path("old/notes.txt").touch()
    for run_dir in (None, "new/p", "absent/../old"):
        with pytest.raises(UsageError, match="Mine"):
            start(CONFIG, 1, run_dir=run_dir, workers=1, callbacks=refuse)
    assert {path.name for path in Path().iterdir()} == {"absent", "old"}
    assert Path("old/notes.txt").exists()


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV",
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.node.Node.start_api_server",
        "ray._private.node.Node",
    ],
)
def test_a_ray_that_lacks_a_patched_name_is_refused_before_it_starts(name, monkeypatch, capsys):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started."))
    monkeypatch.delattr(name)
    assert main([*TRAIN, "--seeds", "2", "--ray"]) == 2
    assert f"The installed ray has no {name}" in capsys.readouterr().err
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
    assert list(Path().iterdir()) == []


def test_a_cluster_that_does_not_answer_is_refused_at_once():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))  # It does not listen.
        with pytest.raises(UsageError, match="Cannot reach Ray"):
            train_seeds(CONFIG, 2, ray=f"127.0.0.1:{taken.getsockname()[1]}")
    assert list(Path().iterdir()) == []


def test_one_gymnasium_instance_cannot_serve_many_runs():
    with pytest.raises(UsageError, match="Pass a factory"):
        train_seeds("ppo", 2, env=GymToy(Toy()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "algo"),
    [
        ("CartPole-v1", small("pqn")),
        ("CartPole-v1", small("bc", hidden_sizes=(8,), batch_size=16)),
        ("BitFlip-v0", small("dqn", replay="hindsight")),
        ("Pendulum-v1", small("tqc")),
        ("Pendulum-v1", small("crossq")),
        ("Pendulum-v1", small("td3", replay="prioritized")),
        ("Pendulum-v1", small("ddpg")),
    ],
    ids=["pqn", "bc", "hindsight", "tqc", "crossq", "prioritized td3", "ddpg"],
)
def test_a_seed_among_others_is_the_run_that_it_is_alone(env_id, algo):
    np.savez("data.npz", observations=np.eye(4), actions=[0, 1, 1, 0])
    fields = {"dataset": "data.npz"} if hasattr(algo, "held_out") else {}
    seeds = train_seeds(TrainConfig(env_id, algo, runner(**fields)), 2, run_dir="seeds")
    first, second = (timeless_rows(seed.run_dir.log_path()) for seed in seeds)
    assert (
        first != second == timeless_rows(train(env_id, algo, seed=1, **fields).run_dir.log_path())
    )

"""A run notices when its environment is no longer the one that it was trained on."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from runs import command, contents, runner, train
from toys import JaxToy, Toy, small
from vibe_rl.cli import main
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.runner import train_dqn

RELEASED = Path(__file__).parents[1] / "released" / "fc426f2"
PARTS = {"x": Box(0, 1, (2,)), "n": Discrete(3), "wide": Box(0, np.ones(12, np.float32))}


class Shifting(gymnasium.Env):
    """What a user edits between two commands is in `edits`."""

    edits: dict = {}  # noqa: RUF012

    def __init__(self):
        parts = PARTS | self.edits.get("parts", {})
        self.observation_space = Dict({key: x for key, x in parts.items() if x is not None})
        self.action_space = self.edits.get("actions", Discrete(2))
        if self.edits.get("masked"):
            self.action_masks = lambda: np.ones(2, bool)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, True, False, {}


def registered(monkeypatch, limit=5):
    spec = gymnasium.envs.registration.EnvSpec("Shifting-v0", Shifting, max_episode_steps=limit)
    spec.disable_env_checker = True
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    return spec.id


def test_each_change_of_a_space_is_refused_by_name(monkeypatch, capsys):
    train(registered(monkeypatch), small("a2c"))
    before = contents(".")
    last = Box(0, np.array([1] * 11 + [2], np.float32))
    for edits, message in [
        ({"parts": {"x": Box(0, 2, (2,))}}, "high=[1.0]) and is now Box(shape=[2], dtype=float32"),
        ({"parts": {"x": Box(0, 1, (2,), np.float16)}}, "dtype=float16"),
        ({"parts": {"wide": last}}, "space under 'wide' was"),
        ({"parts": {"n": Discrete(4)}}, "Discrete(n=4, start=0"),
        ({"parts": {"n": Discrete(3, start=1)}}, "Discrete(n=3, start=1"),
        ({"parts": {"n": None, "o": Discrete(3)}}, "under 'o' was absent"),
        ({"actions": Discrete(2, start=1)}, "the action space was Discrete(n=2, start=0"),
        ({"actions": MultiDiscrete([2])}, "is now MultiDiscrete(nvec=[2]"),
        ({"masked": True}, "the action mask was false and is now true"),
    ]:
        monkeypatch.setattr(Shifting, "edits", edits)
        assert main(["resume", "run", "--runner.total_timesteps", "200"]) == 2
        assert message in capsys.readouterr().err
        assert main(["eval", "run"]) == 2
        assert "space" in (error := capsys.readouterr().err) or message in error
    assert contents(".") == before

    monkeypatch.setattr(Shifting, "edits", {"parts": {"x": Box(0, 2, (2,))}})
    assert main(["eval", "run", "--env-id", "Shifting-v0"]) == 0
    assert "trained on other spaces: the observation space under 'x'" in capsys.readouterr().err

    monkeypatch.setattr(Shifting, "edits", {})
    registered(monkeypatch, limit=9)
    for words, status in ((["resume", "run"], 2), (["eval", "run"], 0)):
        assert main(words) == status
        assert "the time limit was 5 and is now 9" in capsys.readouterr().err


def test_params_from_python_are_compared_by_the_runner_functions_too():
    def resumed(steps, **options):
        settings = runner(checkpoint_dir="c", resume=True, total_timesteps=steps)
        env, params = make("CartPole-v1", **options)
        return train_dqn(env, params, dqn_config=small("dqn"), runner_config=settings)

    resumed(32)
    before = contents(".")
    with pytest.raises(UsageError, match=r"params\.gravity was 9\.8 and is now 3\.5"):
        resumed(64, gravity=3.5)
    with pytest.raises(UsageError, match="the time limit was 500 and is now 20"):
        resumed(64, max_steps=20)
    assert contents(".") == before
    assert resumed(64, gravity=np.float32(9.8)).metrics_log[-1]["step"] == 64


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda other: JaxToy(Toy(reward=1.0 + other)),
        lambda other: lambda: gymnasium.make("FrozenLake-v1", is_slippery=other),
    ],
    ids=["jax", "gymnasium"],
)
def test_a_change_that_no_record_names_gets_a_warning(build, caplog):
    algo = small("dqn")
    train(build(False), algo, total_timesteps=32)
    train(build(False), algo, total_timesteps=48, resume=True)
    assert "have changed" not in caplog.text
    train(build(True), algo, total_timesteps=64, resume=True)
    assert "its code, its data or its arguments have changed" in caplog.text


@pytest.mark.slow
def test_another_process_takes_an_unchanged_environment_for_the_same():
    train("CartPole-v1", small("dqn"), total_timesteps=32)
    done = command("resume", "run")
    assert done.returncode == 0
    assert "changed" not in done.stderr


def test_a_released_policy_is_compared_with_the_spaces_that_it_holds(monkeypatch, capsys):
    shutil.copytree(RELEASED / "ppo_gymnasium", "run")
    spec = gymnasium.spec("CartPole-v1")
    plain = gymnasium.envs.registration.load_env_creator(spec.entry_point)

    class Wider(plain):
        def __init__(self):
            super().__init__()
            self.observation_space = Box(-np.inf, np.inf, (4,))

    monkeypatch.setattr(spec, "entry_point", Wider)
    assert main(["eval", "run"]) == 2
    assert "the observation space was Box(shape=[4], dtype=float32, low=[-4.8," in (
        capsys.readouterr().err
    )

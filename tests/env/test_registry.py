import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

from vibe_rl.env import Environment, make, register, registry
from vibe_rl.env.base import is_jax_env
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.registry import registered_ids
from vibe_rl.errors import UsageError

GYMNASIUM_MODULE = """
import gymnasium

class Maze(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, width=1):
        self.cells = 12 // width

gymnasium.register("Maze-v0", "users_maze:Maze")
"""
JAX_MODULE = """
from vibe_rl.env import register
from vibe_rl.env.builtin.gridworld import GridWorld

register("Maze-v0", GridWorld)
"""


@pytest.fixture(autouse=True)
def restore_registries(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    # As under a console script, the current directory is not on the path.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    before = set(gymnasium.registry)
    yield
    for env_id in set(gymnasium.registry) - before:
        del gymnasium.registry[env_id]
    for name in [name for name in sys.modules if name.startswith("users_")]:
        del sys.modules[name]


class TupleParams(NamedTuple):
    wind: float = 0.0


@dataclasses.dataclass(frozen=True)
class ClassParams:
    wind: float = 0.0


class Sail:
    observation_space = action_space = reset = step = print

    def __init__(self, masts=1, params=None):
        self.masts = masts
        self.default_params = lambda: params


def test_built_in_options_take_the_type_of_their_field():
    _, params = make("GridWorld-v0", size=np.int64(7), max_steps=1e3, goal_reward=2)
    assert repr(dataclasses.astuple(params)) == "(7, -0.01, 2.0, 1000)"


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("GridWorld-v0", {"sise": 3}, "no option 'sise'. Did you mean size"),
        ("GridWorld-v0", {"env_id": 3}, "no option 'env_id'"),
        ("GridWorld-v0", {"size": 1}, "size of GridWorld-v0 must be at least 2, but is 1"),
        ("GridWorld-v0", {"size": 2.5}, "whole number"),
        ("GridWorld-v0", {"size": True}, "whole number"),
        ("GridWorld-v0", {"size": "big"}, "whole number"),
        ("GridWorld-v0", {"max_steps": 2**31}, "at most 2147483647"),
        (
            "PixelGridWorld-v0",
            {"size": 33},
            "size of PixelGridWorld-v0 must be at least 2 and at most 32",
        ),
        ("Pendulum-v1", {"g": float("nan")}, "finite"),
        ("Pendulum-v1", {"g": 10**400}, "at most"),
        ("Pendulum-v1", {"dt": 0}, "above 0"),
        ("CartPole-v1", {"sutton_barto_reward": "no"}, "true or false"),
        ("cartpol-v1", {}, "Did you mean CartPole-v1"),
        ("CartPole", {}, "Use CartPole-v1"),
        ("GridWorld-v3", {}, "Use GridWorld-v0"),
        ("LunarLander-v2", {}, "Use LunarLander-v3"),
        ("Hopper-v3", {}, "Use Hopper-v5"),
        ("Zzz-v0", {}, "MODULE:Zzz-v0"),
        ("gymnasium:GridWorld-v0", {}, "does not register"),
        ("users_absent.inner:A-v0", {}, "neither installed nor in"),
        ("envs/maze.py:A-v0", {}, "not a path"),
        ("a:b:c", {}, "looks like"),
        ("", {}, "looks like"),
        (None, {}, "looks like"),
        ("FrozenLake-v1", {"slippery": False}, "Did you mean is_slippery"),
        ("FrozenLake-v1", {"max_episode_steps": 0}, "above 0"),
    ],
)
def test_mistakes_are_explained(env_id, options, message):
    with pytest.raises(UsageError, match=message):
        make(env_id, **options)


@pytest.mark.parametrize("kind", [TupleParams, ClassParams, dict])
def test_options_are_shared_between_the_constructor_and_the_params(kind):
    register("Sail-v0", lambda masts=1: Sail(masts, kind(wind=0.0)))
    env, params = make("Sail-v0", masts=3, wind=2.5)
    assert (env.masts, params) == (3, kind(wind=2.5))
    assert {"Sail-v0", "CartPole-v1"} <= set(registered_ids())
    with pytest.raises(UsageError, match="options are masts, wind"):
        make("Sail-v0", oars=2)


def test_a_class_may_inherit_the_protocol():
    class Inheriting(Environment):
        def default_params(self):
            return TupleParams()

    register("Inheriting-v0", Inheriting)
    assert make("Inheriting-v0", wind=1.0)[1] == TupleParams(1.0)


@pytest.mark.parametrize(
    ("env_id", "factory", "message"),
    [
        ("a:B-v0", Sail, "without a colon"),
        ("B-v0", Sail(), "not an instance of Sail"),
        ("B-v0", object, "lacks default_params"),
        ("B-v0", lambda: gymnasium.make("CartPole-v1"), "gymnasium.register"),
        ("B-v0", lambda masts: Sail(masts), "needs a value for masts"),
    ],
)
def test_a_wrong_registration_is_explained(env_id, factory, message):
    with pytest.raises(UsageError, match=message):
        register(env_id, factory)
        make(env_id)


def test_other_ids_give_a_factory_of_fresh_environments():
    factory, params = make("gymnasium:Pendulum-v1", g=2.0, max_episode_steps=7)
    assert params is None
    assert factory == GymnasiumFactory("gymnasium:Pendulum-v1", {"g": 2.0, "max_episode_steps": 7})
    first, second = factory(), factory(render_mode="rgb_array")
    assert first.unwrapped is not second.unwrapped
    assert (first.unwrapped.g, first.spec.max_episode_steps) == (2.0, 7)
    assert (first.render_mode, second.render_mode) == (None, "rgb_array")
    assert make("FrozenLake")[0].spec.id == "FrozenLake-v1"


def test_the_module_decides_between_the_two_registries():
    Path("users_maze.py").write_text(GYMNASIUM_MODULE)
    Path("users_jax.py").write_text(JAX_MODULE)
    for _ in range(2):  # The second time, both are imported already.
        env, params = make("users_jax:Maze-v0", size=9)
        assert is_jax_env(env) and params.size == 9
        assert make("users_maze:Maze-v0", width=4)[0]().unwrapped.cells == 3


def test_factories_work_in_a_new_process_elsewhere(tmp_path):
    Path("users_maze.py").write_text(GYMNASIUM_MODULE)
    from_module, _ = make("users_maze:Maze-v0", width=3)
    maze = sys.modules["users_maze"].Maze
    gymnasium.register("ParentOnly-v0", lambda width: maze(width), kwargs={"width": 6})
    code = "import pickle, sys; print([f().unwrapped.cells for f in pickle.load(sys.stdin.buffer)])"
    payload = pickle.dumps([from_module, make("ParentOnly-v0")[0]])
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=payload, cwd=tmp_path.parent
    )
    assert output.strip() == b"[4, 2]"


def test_errors_in_the_users_code_pass_through():
    Path("users_broken.py").write_text("import users_absent")
    with pytest.raises(ModuleNotFoundError, match="users_absent"):
        make("users_broken:A-v0")

    Path("users_maze.py").write_text(GYMNASIUM_MODULE)
    factory, _ = make("users_maze:Maze-v0", width=0)  # Nothing is built yet.
    with pytest.raises(ZeroDivisionError) as caught:
        factory()
    assert caught.traceback[-1].path.name == "users_maze.py"


def test_an_option_that_is_passed_on_is_refused_when_building():
    gymnasium.register("Open-v0", lambda masts=1, **rest: Sail(**rest))
    with pytest.raises(UsageError, match="no option 'oars'"):
        make("Open-v0", oars=2)[0]()

    gymnasium.register("Buggy-v0", lambda oars=1: Sail(oars=oars))
    with pytest.raises(TypeError, match="oars"):
        make("Buggy-v0", oars=2)[0]()


@pytest.mark.parametrize(
    ("env_id", "package", "extra"),
    [("LunarLander-v3", "Box2D", "box2d"), ("Hopper-v5", "mujoco", "mujoco")],
)
def test_a_missing_dependency_names_the_install_command(monkeypatch, env_id, package, extra):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf'pip install "gymnasium\[{extra}\]"'):
        make(env_id)

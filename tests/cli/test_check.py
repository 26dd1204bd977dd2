"""The `check` command, and the `--import` option of every command."""

import itertools
import sys
import types
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from vibe_rl.cli import main
from vibe_rl.env import register, registry

# A warning from Gymnasium's own checker would duplicate the report.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ZEROS = np.zeros(2, np.float32)
NESTED = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Tuple([spaces.Discrete(2, start=1)]))


@pytest.fixture(autouse=True)
def restore_registries(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for env_id in ("Mine-v0", "Inner-v0"):
        gymnasium.registry.pop(env_id, None)
    for name in [name for name in sys.modules if name.startswith("users_")]:
        del sys.modules[name]


@pytest.fixture
def check(capsys):
    def run(env="Mine-v0", *args, limit=5, steps=12):
        if not isinstance(env, str):
            gymnasium.register("Mine-v0", env, max_episode_steps=limit)
            env = "Mine-v0"
        status = main(["check", env, "--steps", str(steps), *args])
        return status, capsys.readouterr().out

    return run


class Sound(gymnasium.Env):
    observation_space, action_space = NESTED, spaces.Discrete(3)

    def observe(self):
        return {"a": self.np_random.random(2, np.float32), "b": (1,)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return self.observe(), 0.0, False, False, {}


class Unseedable(Sound):
    def reset(self):
        return super().reset()


def variant(base=Sound, **members):
    return type("Variant", (base,), members)


def from_step_3(**changes):
    def step(self, action):
        names = ("obs", "reward", "terminated", "truncated", "info")
        result = dict(zip(names, Sound.step(self, action), strict=True))
        return tuple((result | changes if self.time >= 3 else result).values())

    return variant(step=step)


class Pure:
    def __init__(self, max_steps=5):
        self.default_params = lambda: types.SimpleNamespace(max_steps=max_steps)

    def observation_space(self, params):
        return spaces.Box(0, 9, ())

    def action_space(self, params):
        return spaces.Discrete(3)

    def reset(self, key, params):
        return 0.0, {"time": jnp.int32(0)}

    def step(self, key, state, action, params):
        return 0.0, {"time": state["time"] + 1}, 0.0, False, state["time"] >= 4, {"name": "text"}


def pure_with(index, value):
    """`Pure`, with `value(state, action)` as one of the results of its step."""

    def step(self, key, state, action, params):
        result = Pure.step(self, key, state, action, params)
        return (*result[:index], value(state, action), *result[index + 1 :])

    return variant(Pure, step=step)


@pytest.mark.parametrize(
    "env_id",
    [*registry._BUILT_IN, "vibe_rl/CartPole-v1", "gymnasium:CartPole-v1", "FrozenLake-v1", "Taxi"],
)
def test_real_environments_pass(check, env_id):
    status, out = check(env_id, steps=30)
    assert (status, out.splitlines()[-1]) == (0, f"{env_id}: 0 errors, 0 warnings")
    assert ("info['action_mask']" in out) == (env_id == "Taxi")
    assert ("note: Different seeds" in out) == ("GridWorld" in env_id)


def test_only_the_report_goes_to_stdout(capsys):
    gymnasium.register("Mine-v0", variant(__init__=lambda self, word: print(word)))
    assert main(["check", "Mine-v0", "--env-kwargs", "word=hello", "max_episode_steps=900"]) == 0
    out, err = capsys.readouterr()
    assert err == "hello\n"
    assert out.splitlines() == [
        "kind:         Gymnasium",
        f"observations: {NESTED}",
        "actions:      Discrete(3)",
        "masks:        none",
        "time limit:   900 steps",
        "played:       2,000 steps; 2 episodes ended",
        "",
        "Mine-v0: 0 errors, 0 warnings",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": {"a": np.float32([0, 1.5]), "b": (1,)}}, "obs['a'][1] is 1.5, outside its space"),
        ({"obs": {"a": ZEROS, "b": (0,)}}, "obs['b'][0] is 0, outside its space's range of 1 to 2"),
        ({"obs": {"a": np.zeros(2), "b": (1,)}}, "obs['a'] has dtype float64"),
        ({"obs": {"a": ZEROS, "b": (1.0,)}}, "obs['b'][0] has dtype float64"),
        ({"obs": {"a": ZEROS[None], "b": (1,)}}, "obs['a'] has shape (1, 2)"),
        ({"obs": {"a": ZEROS + np.nan, "b": (1,)}}, "obs['a'][0] is nan"),
        ({"obs": {"a": ZEROS - np.inf, "b": (1,)}}, "obs['a'][0] is -inf"),
        ({"obs": {"a": None, "b": (1,)}}, "obs['a'] is None, not an array"),
        ({"obs": {"a": ZEROS}}, "obs['b'] is missing"),
        ({"obs": {"a": ZEROS, "b": (1,), "c": 0}}, "obs['c'] is not in the observation space"),
        ({"obs": {"a": ZEROS, "b": 1}}, "obs['b'] is 1 (int), but its space is a Tuple of 1"),
        ({"obs": [1]}, "obs is [1] (list), but its space is a Dict"),
        ({"reward": np.ones(1)}, "The reward is [1.] (float64 of shape (1,))"),
        ({"reward": None}, "The reward is None"),
        ({"reward": float("nan")}, "The reward is nan"),
        ({"terminated": 1}, "terminated is 1 (int)"),
        ({"truncated": None}, "truncated is None"),
        ({"info": None}, "The info from step is None"),
    ],
)
def test_each_fault_is_reported_once_where_it_first_happens(check, changes, message):
    status, out = check(from_step_3(**changes))
    assert status == 1
    assert f"error at episode 1, step 3: {message}" in out
    assert "1 error, 0 warnings" in out


def test_all_of_the_old_gym_api_is_reported_at_once(check):
    obs = {"a": ZEROS, "b": (1,)}
    status, out = check(variant(reset=lambda self: obs, step=lambda self, _: (obs, 0, True, {})))
    assert status == 1
    for message in ("does not take seed or options", "not a pair", "old gym API", "3 errors"):
        assert message in out


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (variant(step=lambda self, action: None), "step returns 0 values"),
        (variant(reset=lambda self, **_: None), "reset returns None"),
        (lambda: gymnasium.Wrapper(Unseedable()), "Unseedable.reset does not take seed"),
        (variant(observation_space=None), "observation_space is None"),
        (variant(action_space=spaces.Text(3)), "The action space is a Text"),
        (object, "not a gymnasium.Env"),
    ],
)
def test_some_faults_stop_the_check(check, env, message):
    status, out = check(env)
    assert status == 1
    assert message in out and "stops here" in out


def test_a_checker_inside_the_entry_point_stays_silent(check):
    inner = variant(observe=lambda self: {"a": ZEROS + 2, "b": (1,)})
    gymnasium.register("Inner-v0", inner, max_episode_steps=4)
    _, out = check(lambda: gymnasium.make("Inner-v0"), limit=None)
    assert "1 error, 0 warnings" in out


def test_a_generator_that_reset_does_not_seed_is_an_error(check):
    env = variant(
        __init__=lambda self: setattr(self, "rng", np.random.default_rng(0)),
        observe=lambda self: {"a": self.rng.random(2, np.float32), "b": (1,)},
    )
    status, out = check(env)
    assert status == 1
    assert "episode 1, reset: The same seed and actions gave another result: obs['a'][0] was" in out


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Sound, "no time limit, and no episode ended in 12 steps"),
        (from_step_3(terminated=True), "no time limit, so a policy"),
        (variant(max_steps=4), "ran for 12 steps, past its time limit of 4"),
        (from_step_3(truncated=True), "0 warnings"),
    ],
)
def test_a_missing_time_limit_is_only_a_warning(check, env, message):
    status, out = check(env, limit=None)
    assert status == 0
    assert message in out


@pytest.mark.parametrize("source", ["obs['action_mask']", "info['action_mask']", "action_masks()"])
@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.Discrete(3, start=5), [0, 1, 0], {(6,)}),
        (spaces.Discrete(2), [0, 0], {(0,), (1,)}),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], {(1, 0), (1, 2)}),
        (spaces.MultiBinary(2), [0, 1, 1, 0], {(1, 0)}),
    ],
)
def test_actions_obey_the_first_source_of_masks(check, source, space, mask, allowed):
    mask, taken = np.int8(mask), set()
    key = "action_mask" if "obs" in source else "other"
    info = {} if "()" in source else {"action_mask": mask if "info" in source else 1 - mask}

    class Masked(gymnasium.Env):
        observation_space, action_space = spaces.Dict({key: spaces.MultiBinary(len(mask))}), space

        def action_masks(self):
            return mask if "()" in source else 1 - mask

        def reset(self, *, seed=None, options=None):
            return {key: mask}, info

        def step(self, action):
            taken.add(tuple(np.ravel(action).tolist()))
            return {key: mask}, 0.0, False, False, info

    status, out = check(lambda: gymnasium.Wrapper(Masked()))
    assert (status, taken) == (0, allowed)
    assert f"masks:        {source}" in out


def test_an_info_mask_must_come_from_reset_and_from_every_step(check):
    status, out = check(from_step_3(info={"action_mask": [1, 1, 1]}))
    assert status == 1
    assert "episode 1, step 3: info['action_mask'] comes from step but not from reset" in out
    assert "episode 2, step 1: info['action_mask'] is missing" in out


def test_a_mask_of_the_wrong_size_is_an_error(check):
    status, out = check(variant(action_masks=lambda self: [True, False]))
    assert status == 1
    assert "2 flags, but Discrete(3) needs 3" in out


def test_an_exception_keeps_its_traceback_and_the_findings_before_it(check, capsys):
    with pytest.raises(ZeroDivisionError, match="episode 1, step 1, with the action"):
        check(variant(observe=lambda self: None, step=lambda self, action: 1 / 0))
    assert "obs is None" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (pure_with(0, lambda state, _: 5.0 * state["time"]), "step 3: obs is 10.0, outside"),
        (pure_with(0, lambda *_, n=itertools.count(): 1.0 * next(n)), "The same seed"),  # noqa: B008
        (pure_with(1, lambda state, _: (state,)), "step turns the state"),
        (pure_with(1, lambda *_: {"time": ZEROS}), "shape of state['time'] from () to (2,)"),
        (pure_with(2, lambda _, action: float(action)), "test_check.py:"),
        (pure_with(2, lambda *_: "one"), "reward is 'one' (str)"),
        (pure_with(5, lambda *_: {"action_mask": np.ones(3)}), "reset has no info"),
        (variant(Pure, step=lambda *_: (0,) * 5), "step returns 5 values"),
        (variant(Pure, reset=lambda *_: 0.0), "reset does not return a pair"),
    ],
)
def test_faults_of_jax_environments(check, env, message):
    register("Mine-v0", env)
    status, out = check()
    assert status == 1
    assert message in out


def test_a_jax_environment_may_have_methods_for_masks_and_the_limit(check):
    strict = pure_with(2, lambda state, action: jnp.where(action == state["time"] % 3, 0, jnp.nan))
    masks = lambda self, state, params: jnp.arange(3) == state["time"] % 3  # noqa: E731
    register("Mine-v0", variant(strict, __init__=lambda self: Pure.__init__(self, None),
                                action_masks=masks, time_limit=lambda self, params: 5))  # fmt: skip
    status, out = check()
    assert status == 0
    assert "masks:        action_masks()\ntime limit:   5 steps" in out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["CartPol-v1"], "Did you mean CartPole-v1"),
        (["Taxi", "--steps", "0"], "--steps must be a whole number"),
        (["Taxi", "--env-kwargs", "wings=2"], "no option 'wings'"),
        (["Taxi", "--import"], "--import needs the name of a module"),
        (["Taxi", "--import", "--steps", "1"], "--import needs the name of a module"),
        (["Taxi", "--import=users_absent"], "--import users_absent needs the module"),
        (["Taxi", "--import", "envs/maze.py"], "not a path"),
    ],
)
def test_a_mistake_in_the_command_exits_2(capsys, args, message):
    assert main(["check", *args]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err


def test_import_runs_modules_in_order_before_any_command(capsys):
    Path("users_first.py").write_text("print('first')")
    Path("users_second.py").write_text(
        "from vibe_rl.env import register\nprint('second')\nregister('Mine-v0', object)"
    )
    assert main(["list", "--import", "users_first", "--import=users_second"]) == 0
    out, err = capsys.readouterr()
    assert "Mine-v0" in out
    assert err == "first\nsecond\n"

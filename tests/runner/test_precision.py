"""Observations and rewards that float32 cannot carry are named, with a cure that works."""

import re

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformObservation

import runs
from runs import column, runner
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.cli import main
from vibe_rl.errors import NonFiniteError
from vibe_rl.runner import RunnerConfig
from vibe_rl.runner.divergence import first_non_finite
from vibe_rl.runner.plan import planned
from vibe_rl.runner.report import Report
from vibe_rl.sb3 import DQN
from vibe_rl.spaces.layout import Part
from vibe_rl.spaces.precision import Spread


def replay_fields(algo):
    """Without replay, a setting of it would get a warning of its own."""
    unset = {"buffer_size": RunnerConfig.buffer_size, "warmup_steps": RunnerConfig.warmup_steps}
    return {} if hasattr(algo, "train_freq") else unset


def fit(env, algo, **fields):
    return runs.fit(env, algo, **replay_fields(algo), **fields)


pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


class Coin(gymnasium.Env):
    """Pays for naming the side that obs["gauge"][1] shows, as `heads` or as `tails`."""

    def __init__(self, heads, tails, dtype="float64", prize=1.0, box=False):
        self.sides, self.prize, self.dtype = (heads, tails), prize, dtype
        gauge = Box(0, 2 * max(self.sides), (2,), dtype)
        self.observation_space = Dict(gauge=gauge, dial=Discrete(2))
        self.action_space = Box(-1, 1, (1,)) if box else Discrete(2)

    def toss(self):
        self.side = int(self.np_random.integers(2))
        return {"gauge": np.array([0, self.sides[self.side]], self.dtype), "dial": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.toss(), {}

    def step(self, action):
        reward = self.prize * float(np.all(action == self.side))
        return self.toss(), reward, False, True, {}


class Odometer(JaxToy):
    def observation_space(self, params):
        return Box(2**30, 2**30 + 3, (1,), np.int32)

    def reset(self, key, params):
        return jnp.array([2**30]), 0

    def step(self, key, state, action, params):
        return jnp.array([2**30 + 1]) + state, *super().step(key, state, action, params)[1:]


def checked(capsys, monkeypatch, **options):
    spec = gymnasium.envs.registration.EnvSpec("Coin-v0", Coin, kwargs=options)
    monkeypatch.setitem(gymnasium.registry, "Coin-v0", spec)
    assert main(["check", "Coin-v0", "--steps", "100"]) == 0
    return capsys.readouterr().out


def problems(values, dtype=np.float64):
    spread = Spread(Part("", (), Box(0, 1, (), dtype)))
    for value in values:
        spread.add(np.array(value, dtype))
    return [kind for kind, _ in spread.problems()]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([4e9, 4e9 + 50], np.float64, ["rounded"]),
        ([-4e9, -4e9 - 1000], np.float64, ["rounded"]),  # Four steps of 256.
        ([48.85, 48.850002], np.float64, ["rounded"]),
        ([2**62, 2**62 + 1], np.int64, ["rounded"]),  # Even float64 would lose this.
        ([2**63, 2**63 + 1], np.uint64, ["rounded"]),
        ([-(2**63), 2**63 - 1], np.int64, []),
        ([4e9, 4e9 + 1e5], np.float64, []),
        ([4e9, 4e9], np.float64, []),
        ([1.0, 1.0 - 2e-16], np.float64, []),
        ([0.0, 1e-50], np.float64, []),
        ([1e6, 1e6 + 0.0625], np.float32, []),
        ([np.nan, 1.0, np.inf], np.float64, []),
        ([-3e25, 1.0], np.float32, ["huge"]),
    ],
)
def test_what_counts_as_lost(values, dtype, expected):
    assert problems(values, dtype) == expected


@pytest.mark.parametrize(
    ("low", "dtype"), [(4e9, "float64"), pytest.param(2**45, "int64", marks=pytest.mark.slow)]
)
def test_a_rounded_entry_is_named_and_the_advice_cures_it(low, dtype, caplog, capsys, monkeypatch):
    options = {"heads": low, "tails": low + 20, "dtype": dtype}
    fit(lambda: Coin(**options), small("q_learning"), num_envs=1)
    (warning,) = caplog.messages
    assert warning.startswith("obs['gauge'][1] varies by only 20 ")
    offset, scale = map(float, re.search(r"subtract (\S+) .* by (\S+),", warning).groups())
    caplog.clear()

    def cured():
        def shifted(obs):
            return (obs["gauge"][1:] - offset) / scale

        return TransformObservation(Coin(**options), shifted, Box(0, 1, (1,), np.float64))

    rows = fit(cured, small("q_learning"), num_envs=1, eval_episodes=20)[2]
    assert column(rows, "eval_return") == [1]
    assert not caplog.messages
    assert f"warning: {warning}" in checked(capsys, monkeypatch, **options)


@pytest.mark.slow
def test_stable_baselines3_scripts_are_warned_too(caplog):
    DQN("MultiInputPolicy", Coin(4e9, 4e9 + 20), buffer_size=100, learning_starts=500).learn(80)
    assert caplog.text.count("obs['gauge'][1] varies by only 20 ") == 1


@pytest.mark.parametrize(("algorithm", "warned"), [("ppo", True), ("q_learning", False)])
def test_a_network_rounds_large_int32_and_a_table_does_not(algorithm, warned, caplog):
    with planned(Odometer(Toy()), small(algorithm), runner()):
        assert ("obs[0] varies by only 1 near 1.073742e+09" in caplog.text) == warned


@pytest.mark.parametrize("env_id", ["Humanoid-v5", "Pusher-v5"])
def test_mujoco_raises_no_alarm(env_id, capsys):
    assert main(["check", env_id, "--steps", "100"]) == 0
    assert "0 errors, 0 warnings" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("algorithm", "value", "box"),
    [pytest.param("dqn", 3e21, False, marks=pytest.mark.slow), ("ppo", 1e200, True)],
)
def test_a_huge_entry_is_named(algorithm, value, box, capsys, monkeypatch):
    with pytest.raises(NonFiniteError) as error:
        fit(lambda: Coin(value, value, box=box), small(algorithm, normalize_obs=True))
    named = f"obs['gauge'][1] reaches {value:g}, which is too large"
    assert named in str(error.value) and "normalis" not in str(error.value)
    assert named in checked(capsys, monkeypatch, heads=value, tails=value)


def test_a_huge_reward_is_named(capsys, monkeypatch):
    with pytest.raises(NonFiniteError, match=r"return reaches \de\+25.* Scale the rewards down"):
        fit(lambda: Coin(0, 1, prize=1e25), small("q_learning"))
    assert "A reward reaches 1e+25" in checked(capsys, monkeypatch, heads=0, tails=1, prize=1e25)


@pytest.mark.parametrize(
    ("algo", "warning"),
    [
        (small("pqn"), "to about 1."),
        (small("dqn"), "(algo.normalize_reward)."),
        (small("ppo"), "(algo.normalize_reward)."),
        (small("ppo", normalize_reward=True), None),
    ],
)
def test_large_rewards_are_pointed_out_where_a_network_meets_them(algo, warning, caplog):
    with planned(GymToy(Toy()), algo, runner(num_envs=1, **replay_fields(algo))) as plan:
        episodes = {"episode_return": np.array([-6e8]), "episode_length": np.array([3])}
        for _ in range(2):
            plan.collector._watch.reviewed(Report({}, np.array([3]), episodes, None), None, ())
    assert len(caplog.messages) == bool(warning)
    assert all("2e+08 a step" in text and text.endswith(warning) for text in caplog.messages)


@pytest.mark.parametrize(
    ("algo", "optimizer", "settings"),
    [
        (small("ppo"), None, {"lr", "normalize_obs", "normalize_reward"}),
        (small("ppo", normalize_obs=True, normalize_reward=True), None, {"lr"}),
        (small("a2c", normalize_obs=True), optax.sgd(1.0), {"normalize_reward"}),
        (small("pqn"), None, {"lr", "normalize_obs"}),
        (small("dqn"), None, {"lr", "normalize_obs", "normalize_reward"}),
        (
            small("sac", normalize_obs=True, normalize_reward=True),
            None,
            {"actor_lr", "critic_lr", "alpha_lr"},
        ),
    ],
)
def test_advice_names_only_settings_that_could_help(algo, optimizer, settings):
    env = GymToy(Toy(actions=Box(-1, 1, (1,))) if "actor_lr" in settings else Toy())
    with planned(env, algo, runner(num_envs=1), optimizer=optimizer) as plan:
        report = Report({"loss": np.array([np.nan])}, np.array([]), {}, None)
        _, text = first_non_finite(report, None, 1, plan.agent)
    assert set(re.findall(r"algo\.(\w+)", text)) == settings


@pytest.mark.slow
def test_a_huge_value_that_has_passed_is_still_named():
    class Flash(JaxToy):
        def step(self, key, state, action, params):
            obs, *rest = super().step(key, state, action, params)
            return jax.lax.select(state == 1, obs * 1e25, obs), *rest

    with pytest.raises(NonFiniteError, match=r"obs\[0\] was too large to normalise"):
        fit(Flash(Toy(length=50)), small("a2c", normalize_obs=True), num_envs=1)

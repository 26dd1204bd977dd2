"""The log gives numbers as the environment gave them."""

import json
from fractions import Fraction

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from runs import column, fit, train
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.cli import main
from vibe_rl.env.host.pools import numeric_info

TICKET = 987_654_321  # float32 would make it 987,654,336.
NANOSECONDS = 1_800_000_000_000_000_001  # And float64 would drop the 1.


class Till(GymToy):
    def __init__(self, **info):
        super().__init__(Toy(length=1, reward=TICKET + 0.25))
        self.info = info

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, self.toy.reward, terminated, truncated, dict(self.info)


class JaxTill(JaxToy):
    def step(self, key, state, action, params):
        info = {"ticket": jnp.int32(TICKET), "hash": jnp.uint32(2**32 - 1), "maze": 3**900}
        info |= {"constant": TICKET, "share": jnp.float32(0.1)}
        return *super().step(key, state, action, params)[:5], info


def test_which_entries_are_numbers():
    kept = {"a": TICKET, "b": NANOSECONDS, "c": np.uint64(2**64 - 1), "d": 0.123456789012}
    kept |= {"e": np.float32(2**30), "f": np.array(-NANOSECONDS), "g": np.True_}
    left_out = {"v": 2**64, "w": -(3**900), "x": Fraction(3**900, 2), "y": np.nan, "z": "1"}
    found = numeric_info(kept | left_out | {"share": np.float32(0.1)})
    assert found == {name: np.asarray(x).item() for name, x in kept.items()} | {"share": 0.1}


def test_a_gymnasium_run_and_its_evaluation_are_exact(monkeypatch, capsys):
    info = {"ticket": TICKET, "clock": NANOSECONDS, "maze": 3**900, "price": 1234.56789}
    spec = gymnasium.envs.registration.EnvSpec("Till-v0", lambda: Till(**info))
    monkeypatch.setitem(gymnasium.registry, "Till-v0", spec)
    rows = train("Till-v0", small("epsilon_greedy_bandit", bins=1), eval_episodes=7).metrics
    for name in ("ticket", "clock", "price"):
        assert set(column(rows, name)) == {info[name]}
    assert set(column(rows, "episode_return") + column(rows, "eval_return")) == {TICKET + 0.25}
    assert not column(rows, "maze") + column(rows, "eval_maze")

    assert main(["eval", "run", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["ticket"], result["price"]) == (TICKET, 1234.56789)
    assert main(["eval", "run"]) == 0
    assert "ticket: 987654321\n" in capsys.readouterr().out


def test_a_jax_run_and_its_evaluation_are_exact():
    rows = fit(JaxTill(Toy()), small("epsilon_greedy_bandit", bins=1))[2]
    expected = {"ticket": TICKET, "hash": 2**32 - 1, "constant": TICKET, "share": 0.1}
    for name, value in expected.items():
        assert set(column(rows, name)) == set(column(rows, f"eval_{name}")) == {value}
    assert not column(rows, "maze")


def test_a_row_that_averages_many_episodes_keeps_whole_digits():
    many = {"total_timesteps": 256, "log_interval": 256}
    (row,) = fit(lambda: Till(ticket=TICKET), small("epsilon_greedy_bandit", bins=1), **many)[2]
    assert (row["episodes"], row["ticket"], row["episode_return"]) == (256, TICKET, TICKET + 0.25)


@pytest.mark.parametrize("vector", [False, True])
def test_a_name_may_start_with_an_underscore(vector):
    def make():
        return Till(_private=4.0, cost=3.0)

    env = SyncVectorEnv([make]) if vector else make
    row = fit(env, small("epsilon_greedy_bandit", bins=1), num_envs=1)[2][0]
    assert {name: row[name] for name in row if "cost" in name or "private" in name} == make().info

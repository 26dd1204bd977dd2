"""Sharing Gymnasium environments among processes changes the speed, and nothing else."""

import multiprocessing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from faulty import Faulty
from runs import command, fit, leaf_bytes, runner, timeless_rows
from toys import GymToy, Toy, small
from vibe_rl import load_policy
from vibe_rl.algorithms import PPO
from vibe_rl.env import make
from vibe_rl.env.host.channel import channel_pair
from vibe_rl.env.host.play import OpenEpisodes, Played, side_by_side
from vibe_rl.env.host.worker_pool import WorkerPool
from vibe_rl.errors import NonFiniteError, ProcessError, UsageError
from vibe_rl.runner import env_processes
from vibe_rl.runner.plan import planned
from vibe_rl.types import Transition

# A worker cannot import this module, so the factory is a lambda, which is sent by value.
masked_taxi = lambda: gymnasium.wrappers.TransformObservation(  # noqa: E731
    gymnasium.make("Taxi-v4", max_episode_steps=11),
    lambda obs: {"place": obs, "half": np.array([obs / 2])},
    Dict(place=gymnasium.spaces.Discrete(500), half=Box(0, 250, (1,), np.float64)),
)


def result_of(env, algo, **fields):
    _, state, rows = fit(env, algo, total_timesteps=400, **fields)
    return leaf_bytes(state), [row | {"wall_time": 0, "sps": 0} for row in rows]


SHORT_PENDULUM = make("gymnasium:Pendulum-v1", max_episode_steps=7)
WIDE = {"hidden_sizes": (64, 64), "num_envs": 5, "normalize_obs": True}


@pytest.mark.slow
def test_workers_need_not_know_the_class_of_an_agents_noise(monkeypatch):
    class Draw(NamedTuple):
        values: Any

    noise, act = PPO.noise, PPO.act
    monkeypatch.setattr(PPO, "noise", lambda *args: Draw(noise(*args)))
    monkeypatch.setattr(PPO, "act", lambda *args: act(*args[:-1], args[-1] and args[-1].values))
    algo = small("ppo", num_envs=4, hidden_sizes=(13,))
    assert result_of(SHORT_PENDULUM, algo, env_processes=2) == result_of(SHORT_PENDULUM, algo)


@pytest.mark.parametrize(
    ("env", "algo", "messages"),
    [
        (SHORT_PENDULUM, small("ppo", **WIDE), {"play"}),
        pytest.param(masked_taxi, small("a2c", num_envs=5), {"play"}, marks=pytest.mark.slow),
        pytest.param(
            SHORT_PENDULUM, small("ppo", num_envs=5, recurrent=True), None, marks=pytest.mark.slow
        ),
        pytest.param(masked_taxi, small("dqn"), {"step"}, marks=pytest.mark.slow),
    ],
)
def test_shared_environments_give_the_same_bits(env, algo, messages, monkeypatch):
    sent, ask = set(), WorkerPool._ask

    def noted(pool, method, *args, **options):
        sent.add(method)
        return ask(pool, method, *args, **options)

    monkeypatch.setattr(WorkerPool, "_ask", noted)
    fields = {} if hasattr(algo, "num_envs") else {"num_envs": 5}
    assert result_of(env, algo, env_processes=3, **fields) == result_of(env, algo, **fields)
    assert sent & {"play", "step"} == messages or (messages is None and sent)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("seed", range(20))
def test_a_channel_carries_arrays_of_any_size_and_layout(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = channel_pair(20_000)
    arrays = [rng.normal(size=(rng.integers(40), 30)).astype(x) for x in "fd?b"]
    message = {"arrays": [*arrays, arrays[0].T, arrays[1][:, ::2]], "text": "kept"}
    ours.send(message)
    received = theirs.receive()
    theirs.send(np.ones(2_000))  # What was received owns its memory.
    np.testing.assert_equal(received, message)
    assert ours.receive().sum() == 2_000


def test_a_large_array_stays_out_of_the_pipe():
    ours, theirs = channel_pair(2**20)
    ours.send(np.ones(2**16))
    assert len(theirs.pipe.recv_bytes()) < 500


def test_a_share_that_stopped_at_a_nan_ends_the_others_there():
    def share(rows, endings):
        column = np.full((rows, 1), float(rows))
        return Played(Transition(*[column] * 6), endings, OpenEpisodes(*[column[0]] * 4))

    joined = side_by_side([share(4, [(2, "a"), (4, "b")]), share(2, [(1, "c"), (2, "d")])])
    assert joined.rollout.reward.tolist() == [[4, 2], [4, 2]]
    assert joined.endings == [(1, "c"), (2, "a"), (2, "d")]


@pytest.mark.slow
def test_a_nan_is_reported_as_in_one_process():
    def failure(**fields):
        toy = Toy(length=9, nan_obs_at=4, actions=Box(-1.0, 1.0, (1,)))
        with pytest.raises(NonFiniteError) as caught:
            fit(lambda: GymToy(toy), small("ppo", num_envs=4), **fields)
        return str(caught.value)

    assert failure(env_processes=2) == failure()


@pytest.mark.slow
def test_a_worker_that_dies_in_a_rollout_is_named():
    def factory():
        return Faulty("die" if multiprocessing.parent_process() else "none", 20)

    with pytest.raises(ProcessError, match=r"worker 0 \(process \d+\) was killed by SIGKILL"):
        fit(factory, small("ppo", num_envs=2), env_processes=2)


@pytest.mark.parametrize(
    ("env", "fields", "words"),
    [
        (Faulty, {"env_processes": 3}, "is 3, but there are only 2"),
        (Faulty(), {"env_processes": 2}, "needs an id, or a factory"),
        (Faulty, {"env_processes": 2, "subprocess_envs": True}, "Choose one"),
    ],
)
def test_refusals(env, fields, words):
    with pytest.raises(UsageError, match=words):
        fit(env, small("ppo", num_envs=2), **fields)


@pytest.mark.parametrize(
    ("env", "algo", "fields", "expected"),
    [
        ("LunarLander-v3", small("ppo", num_envs=6), {}, 3),
        ("LunarLander-v3", small("ppo", num_envs=6), {"total_timesteps": 1_000}, 1),
        ("LunarLander-v3", small("ppo", num_envs=3), {}, 1),
        ("LunarLander-v3", small("dqn"), {"num_envs": 6}, 1),
        ("gymnasium:CartPole-v1", small("ppo", num_envs=6), {}, 1),
        ("faulty:Faulty-v0", small("ppo", num_envs=6), {}, 1),
    ],
)
def test_a_command_shares_only_what_is_costly_and_safe(env, algo, fields, expected, monkeypatch):
    monkeypatch.setattr(env_processes, "cores", lambda: 16)
    monkeypatch.setattr(env_processes, "foreign_modules", set())
    monkeypatch.setattr(env_processes, "_is_lone_command", lambda: False)
    with planned(make(env), algo, runner(**{"total_timesteps": 10**6} | fields)) as plan:
        assert not multiprocessing.active_children()
        monkeypatch.setattr(env_processes, "_is_lone_command", lambda: True)
        args = plan.env, plan.agent, plan.runner, plan.placement.group
        assert env_processes.env_processes(*args) == expected
        env_processes.foreign_modules.add("patches")
        assert env_processes.env_processes(*args) == 1


@pytest.mark.slow
@pytest.mark.skipif(env_processes.cores() < 2, reason="one core leaves nothing to choose")
def test_the_commands_own_choice_leaves_the_result_alone():
    train = "train ppo --env-id LunarLander-v3 --runner.total_timesteps 5e4 --runner.no-plot"
    train += " --runner.eval_every 0 --runner.eval_episodes 1 --run-dir"
    assert "processes share" in command(*train.split(), "chosen").stderr
    assert "share" not in command(*train.split(), "alone", "--runner.env_processes", "1").stderr
    assert timeless_rows("chosen") == timeless_rows("alone")
    chosen, alone = (leaf_bytes(load_policy(run)._weights) for run in ("chosen", "alone"))
    assert chosen == alone

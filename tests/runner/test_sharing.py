"""Several runs in one process: shared programs, threads, and what evaluation reads from `info`."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from runs import column, fit, leaf_bytes, runner, train
from toys import FORMS, GymToy, JaxToy, Toy, small, vector
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.env import make, registry
from vibe_rl.errors import Interrupted
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.compile import programs
from vibe_rl.training import run_training

BONUS = 0.0


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_another_seed_budget_or_rate_traces_nothing(env_id, caplog):
    first = fit(make(env_id), small("ppo"))[1]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        other = fit(make(env_id), small("ppo", lr=0.1), seed=5, total_timesteps=64)[1]
        again = fit(make(env_id), small("ppo"))[1]
    assert "Compiling" not in caplog.text
    assert leaf_bytes(first) == leaf_bytes(again) != leaf_bytes(other)


class Table(JaxToy):
    """Its reward comes from an array, an attribute and a global."""

    __hash__ = None

    def __init__(self):
        super().__init__(Toy())
        self.rewards, self.scale = np.ones(2000, np.float32), 1.0

    def step(self, key, state, action, params):
        obs, state, _, *rest = super().step(key, state, action, params)
        reward = jax.jit(lambda at: jax.nn.relu(jnp.asarray(self.rewards)[1000 + at]))(state)
        return obs, state, reward * self.scale + BONUS, *rest


def test_an_environment_is_known_by_what_it_computes(monkeypatch):
    env = Table()
    seen = [JaxEnv(env).identity]
    assert seen[0] is not None
    assert JaxEnv(Table()).identity == seen[0]
    env.scale = 1.0000002
    seen.append(JaxEnv(env).identity)
    env.rewards[1001] = 2
    seen.append(JaxEnv(env).identity)
    monkeypatch.setitem(globals(), "BONUS", 1.0)
    seen.append(JaxEnv(env).identity)
    seen += [JaxEnv(*make("CartPole-v1", max_steps=limit)).identity for limit in (5, 6)]
    assert len(set(seen)) == 6

    class Calling(JaxToy):
        def reset(self, key, params):
            return jax.pure_callback(lambda: np.zeros(1, np.float32), jnp.zeros(1)), 0

    assert JaxEnv(Calling(Toy())).identity is None


def test_a_changed_environment_never_meets_a_stale_program():
    def score(env):
        rows = fit(env, small("a2c"))[2]
        return column(rows, "episode_return")[-1], rows[-1]["eval_return"]

    env = Table()
    assert score(env) == (3, 3)
    env.rewards[1001] = 5
    assert score(env) == (7, 7)
    assert score(Table()) == (3, 3)


def test_only_recent_programs_are_kept(monkeypatch):
    monkeypatch.setattr(programs, "_recent", type(programs._recent)())
    made = [programs.shared((number,), object) for number in range(programs.MAX_PROGRAMS + 1)]
    assert programs.shared((1,), object) is made[1]
    assert programs.shared((0,), object) is not made[0]
    assert programs.shared((1,), object) is made[1]


def test_threads_compile_once_stop_on_request_and_resume(caplog):
    def run(seed, name, stop_at=None, **fields):
        stop, settings = threading.Event(), runner(seed=seed, checkpoint_interval=32, **fields)
        config = TrainConfig("CartPole-v1", small("ppo", hidden_sizes=(7,)), settings)
        observers = [lambda step, *_: step == stop_at and stop.set()]
        return run_training("", config, f"{name}_{seed}", observers=observers, stop=stop, bar=True)

    caplog.set_level(logging.INFO, "vibe_rl")
    jax.config.update("jax_log_compiles", True)  # The context manager holds for one thread only.
    try:
        with ThreadPoolExecutor(3) as pool:
            for job in [pool.submit(run, seed, "cut", 32) for seed in range(3)]:
                assert isinstance(job.exception(), Interrupted)
                assert "on request and saved at step 32" in str(job.exception())
            ends = list(pool.map(lambda seed: run(seed, "cut", resume=True, plot=True), range(3)))
    finally:
        jax.config.update("jax_log_compiles", False)
    assert caplog.text.count("XLA compilation of jit(_run_chunk)") == 1
    assert "run=cut_2" in caplog.text
    for seed, end in enumerate(ends):
        assert leaf_bytes(end.policy._weights) == leaf_bytes(run(seed, "whole").policy._weights)
        assert (end.run_dir.artifacts / "reward_curve.png").exists()


class Goal(Toy):
    def outcome(self, time, xp):
        *rest, info = super().outcome(time, xp)
        return *rest, info | {"success": time == 3, "length": 2 * time, "gap": xp.nan}


@pytest.mark.parametrize("form", ["jax that resets itself", "gymnasium", "same-step vector"])
def test_evaluation_averages_the_last_info(form):
    result = train(FORMS[form](Goal()), small("ppo"))
    assert result.eval_info == {"success_rate": 1, "time": 3, "step": 7, "info_length": 6}
    assert result.metrics[-1]["eval_success_rate"] == result.success_rate == 1
    assert (result.metrics[-1]["eval_length"], result.metrics[-1]["eval_time"]) == (3, 3)


def test_an_episode_that_does_not_claim_success_has_failed():
    result = train(vector([Goal(), Toy(length=1)]), small("ppo"), eval_episodes=5)
    assert result.eval_info == {"success_rate": 0.6, "time": 2.2, "step": 7, "info_length": 6}
    assert train(GymToy(Toy()), small("ppo"), "plain").success_rate is None


def test_eval_prints_the_success_rate(capsys, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    registry.register("Goal-v0", lambda: JaxToy(Goal()))
    train("Goal-v0", small("ppo"))
    assert train("Goal-v0", small("ppo"), resume=True).success_rate == 1
    assert main(["eval", "run", "--json"]) == main(["eval", "run"]) == 0
    record, *lines = capsys.readouterr().out.splitlines()
    assert json.loads(record).items() >= {"success_rate": 1, "time": 3, "episodes": 2}.items()
    assert "success_rate: 1" in lines

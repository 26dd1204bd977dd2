"""A user's encoder, and a user's algorithm."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.spaces import Box

import vibe_rl
from puzzles import Guess, GymPuzzle
from runs import leaf_bytes, runner
from toys import small
from vibe_rl.algorithms import Agent, AlgorithmConfig, PPOConfig, register, registry
from vibe_rl.algorithms.ppo import PPO
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.runner.plan import planned

USER_FILE = """
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.algorithms import Agent, AgentState, AlgorithmConfig, register


class Net(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, observation_space, *, key):
        self.mlp = eqx.nn.MLP(observation_space.shape[0], 5, 6, 1, lambda x: x * x, key=key)

    def __call__(self, obs):
        return self.mlp(obs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(AlgorithmConfig):
    rate: float = 1.0


class Counter(Agent):
    def init(self, key):
        return AgentState({"total": jnp.zeros(())}, None)

    def noise(self, key, shape):
        return jnp.zeros(shape)

    def act(self, policy, memory, obs, noise):
        return (self.features(obs)[:, 3] > 0).astype(jnp.int32), None

    def update(self, state, rollout, key, clock):
        total = state.policy["total"] + self.config.rate
        return AgentState({"total": total}, None), {"total": total}


register("counter", Settings, Counter)
"""
SHORT = "--env-id CartPole-v1 --run-dir run --runner.no-plot --runner.eval_every 0"
SHORT += " --runner.checkpoint_interval 0 --runner.total_timesteps 64"


@pytest.fixture
def mine(monkeypatch):
    Path("mine.py").write_text(USER_FILE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)
    registry.ALGORITHMS.pop("counter", None)


class Rows(eqx.Module):
    linear: eqx.nn.Linear

    def __init__(self, observation_space, *, key):
        self.linear = eqx.nn.Linear(observation_space["view"].shape[0], 4, key=key)

    def __call__(self, obs):
        assert (obs["speed"].shape, obs["view"].dtype) == ((2,), jnp.float32)
        return self.linear(obs["view"].mean(axis=(1, 2)))


def test_an_instance_learns_and_loads_with_its_class():
    env = GymPuzzle(Guess("image in a dict"))
    start = Rows(env.observation_space, key=jax.random.PRNGKey(1))
    config = TrainConfig("", small("dqn", lr=0.01, gamma=0.0), runner(total_timesteps=400))
    result = vibe_rl.train(config, env=env, encoder=start, run_dir="run")
    assert result.evaluation.mean_return == 4
    learned = safetensors.numpy.load_file(result.run_dir.policy_path)
    assert not np.allclose(learned["network.encoder.weights.linear.weight"], start.linear.weight)
    loaded = vibe_rl.load_policy("run", encoder=Rows)
    assert leaf_bytes(loaded._weights) == leaf_bytes(result.policy._weights)
    assert loaded(env.reset(seed=0)[0]) == env.clue


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "qrdqn", "sac"])
def test_every_network_takes_an_encoder(algorithm):
    env = GymPuzzle(
        Guess("image in a dict", **{"actions": Box(0, 1)} if algorithm == "sac" else {})
    )
    with planned(env, small(algorithm), runner(), encoder=Rows) as plan:
        agent, key = plan.agent, jax.random.PRNGKey(0)
        state = jax.eval_shape(agent.init, key)
        obs = jax.tree.map(lambda x: jnp.zeros((3, *x.shape), x.dtype), agent.task.observation_spec)
        assert len(jax.eval_shape(agent.act, state.policy, None, obs, None)[0]) == 3
        assert state.policy.network.encoder.weights["linear.weight"].shape == (4, 9)


def test_commands_take_the_encoder_from_the_user_and_never_from_a_file(mine, capsys):
    assert main(f"train a2c {SHORT} --encoder mine:Net".split()) == 0
    assert json.loads(Path("run/config.json").read_text())["encoder"] == "Net"
    del sys.modules["mine"]
    capsys.readouterr()
    for args in ("eval run", "resume run", "train --config run/config.json"):
        assert main(args.split()) == 2
        assert "encoder 'Net'. Supply its class" in capsys.readouterr().err
    assert "mine" not in sys.modules
    assert main(["resume", "run", "--encoder", "mine:Net", "--runner.total_timesteps", "128"]) == 0
    assert main(["eval", "run", "--encoder", "mine:Net"]) == 0
    with pytest.raises(UsageError, match=r"the tensor network\.encoder"):
        vibe_rl.load_policy("run", encoder=eqx.nn.Linear(4, 5, key=jax.random.PRNGKey(0)))
    assert "encoder 'Net', not 'Linear'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algorithm", "encoder", "message"),
    [
        ("ppo", eqx.nn.Linear, r"takes \(observation_space, \*, key\)"),
        ("ppo", "mine:Net", "must be an Equinox module"),
        ("ppo", lambda space, key: jnp.tanh, "must be an equinox.Module"),
        ("ppo", eqx.nn.Lambda(jnp.sum), r"one vector, but gives \(\)"),
        ("q_learning", eqx.nn.Identity(), "takes no encoder"),
    ],
)
def test_what_is_no_encoder_is_refused(algorithm, encoder, message):
    with pytest.raises(UsageError, match=message):
        vibe_rl.train(algorithm, env="GridWorld-v0", encoder=encoder)
    assert not Path("runs").exists()


def test_a_registered_algorithm_trains_resumes_and_loads(mine, capsys):
    assert main(f"train counter {SHORT} --algo.rate 0.5 --import mine".split()) == 0
    assert main(["resume", "run", "--runner.total_timesteps", "100"]) == 0
    assert vibe_rl.load_policy("run")._weights["total"] == 50
    for args in ("list", "train counter --help"):
        with contextlib.suppress(SystemExit):
            main(args.split())
    out = capsys.readouterr().out
    assert "counter" in out and "--algo.rate 1.0" in out

    del sys.modules["mine"], registry.ALGORITHMS["counter"]
    with pytest.raises(UsageError, match=r"no algorithm 'counter'.*register it first"):
        vibe_rl.load_policy("run")
    assert "mine" not in sys.modules


def test_what_is_no_algorithm_is_refused():
    class Undecorated(AlgorithmConfig):
        pass

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Listed(AlgorithmConfig):
        sizes: dict | None = None

    for arguments, message in [
        (("ppo", PPOConfig, PPO), "built-in"),
        (("My algorithm", PPOConfig, PPO), "lower-case"),
        (("mine", PPOConfig, PPO), "belongs to ppo"),
        (("mine", PPOConfig(), PPO), "subclass of AlgorithmConfig"),
        (("mine", Undecorated, PPO), "Decorate Undecorated"),
        (("mine", Listed, PPO), "Listed.sizes"),
        (("mine", PPOConfig, Agent), "lacks act, init, noise, update"),
    ]:
        with pytest.raises(UsageError, match=message):
            register(*arguments)

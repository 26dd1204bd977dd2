"""Small runs compute on a device of their own, which no caller ever meets."""

import logging
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from runs import column, fit, leaf_bytes, runner
from toys import JaxToy, Toy, small
from vibe_rl.accel.compiler_options import compiler_options
from vibe_rl.algorithms import PPOConfig, SACConfig
from vibe_rl.env import make
from vibe_rl.runner import train_ppo
from vibe_rl.runner.plan import planned

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU has such threads.")


def device_for(env_id, algo):
    with planned(make(env_id), algo, runner(total_timesteps=10**6)) as plan:
        return plan.placement.device


@on_cpu
def test_only_small_work_gets_the_lone_thread():
    assert device_for("CartPole-v1", PPOConfig(num_envs=4)) not in (None, *jax.devices())
    assert "PJRT_NPROC" not in os.environ
    assert device_for("CartPole-v1", PPOConfig(num_envs=256, n_steps=64)) is None
    assert device_for("Pendulum-v1", SACConfig(activation="silu")) is None
    assert device_for("Pendulum-v1", SACConfig()) is not None  # Its kernels have their own threads.
    assert device_for("PixelGridWorld-v0", PPOConfig(hidden_sizes=())) is None
    long_sums = PPOConfig(num_envs=7, n_minibatches=1, activation="silu")
    assert device_for("CartPole-v1", long_sums) is None
    with jax.default_device(jax.devices()[0]):
        assert device_for("CartPole-v1", PPOConfig(num_envs=4)) is None
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "x")):
        assert device_for("CartPole-v1", PPOConfig(num_envs=4)) is None


@on_cpu
def test_a_small_run_has_no_split_kernels_on_the_usual_device_either():
    """They may round differently, and a seed in a worker's thread must equal one trained alone."""
    program = jax.jit(jnp.exp, compiler_options=compiler_options(small=True, replays=False))
    text = program.lower(np.zeros((1024, 1024), np.float32)).compile().as_text()
    assert 'outer_dimension_partitions":["' not in text


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_the_result_is_the_same_and_on_the_usual_device(env_id, monkeypatch):
    state, _ = train_ppo(*make(env_id), ppo_config=small("ppo"), runner_config=runner())
    for leaf in jax.tree.leaves(state):
        assert leaf.devices() == {jax.devices()[0]}
        assert not leaf.committed
    monkeypatch.setenv("PJRT_NPROC", "2")
    assert leaf_bytes(fit(make(env_id), small("ppo"))[1]) == leaf_bytes(state.agent_state)


class Pinned(JaxToy):
    """Its reward goes through JAX's own first device, and through Python."""

    def __init__(self, how):
        super().__init__(Toy())
        self.how, self.bonus = how, jax.device_put(np.float32([3, 4]), jax.devices()[0])

    def step(self, key, state, action, params):
        obs, state, reward, *rest = super().step(key, state, action, params)
        reward = jnp.float32(reward) * 0
        if self.how == "constant":
            reward += self.bonus[state * 0]
        elif self.how == "transfer":
            reward = jax.device_put(reward + 3, jax.devices()[0])
        else:
            reward = jax.pure_callback(lambda x: x + 3, reward, reward, vmap_method="sequential")
        return obs, state, reward, *rest


@pytest.mark.parametrize("how", ["constant", "transfer", "callback"])
def test_an_environment_may_name_a_device(how):
    rows = fit(Pinned(how), small("a2c"))[2]
    assert column(rows, "episode_return")[0] == 3 * column(rows, "episode_length")[0]


def test_programs_that_were_prepared_are_not_compiled_again(caplog):
    jax.config.update("jax_log_compiles", True)  # The context manager holds for one thread only.
    try:
        with caplog.at_level(logging.WARNING):
            fit(make("CartPole-v1"), small("a2c", hidden_sizes=(3,)))
    finally:
        jax.config.update("jax_log_compiles", False)
    for name in ("_first_state", "_run_chunk", "play"):
        assert caplog.text.count(f"XLA compilation of jit({name})") == 1

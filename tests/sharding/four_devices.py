"""Run by test_rules.py, or by hand with JAX_NUM_CPU_DEVICES=4."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from runs import column, fit, leaf_bytes, runner, train
from toys import JaxToy, Toy, small, vector
from vibe_rl.errors import UsageError
from vibe_rl.runner import (
    get_num_devices,
    replicate_on_mesh,
    shard_pytree,
    train_dqn,
    train_ppo_multigpu,
)
from vibe_rl.runner.collect.collector import counter
from vibe_rl.runner.plan import planned
from vibe_rl.sharding import make_mesh

COLLECTIVE = re.compile(r"= (.*?) (?:all-\w+|all-to-all|collective-permute|reduce-scatter)\((.*)")


class Drift(JaxToy):
    """Each environment's state has 37 numbers, and a step sorts them, loops and draws."""

    def __init__(self):
        super().__init__(Toy())

    def reset(self, key, params):
        state = jax.random.uniform(key, (37,))
        return state[:1], state

    def step(self, key, state, action, params):
        state = jnp.sort(state) + 0.2 * jax.random.uniform(key) * (1 + action)
        low = jax.lax.while_loop(lambda x: x > 0.5, lambda x: x / 2, state[0])
        return low[None], state, low - action, state[0] > 1, False, {}


def assert_close(found, expected):
    for a, b in zip(*map(jax.tree.leaves, jax.device_get((found, expected))), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def exchanges(algo, **fields):
    """The shapes and the source of each exchange between devices in a compiled chunk."""
    with planned(Drift(), algo, runner(**fields)) as plan:
        collector, start = plan.collector, (counter(0), np.int32(1))
        state = collector.initial_state()
        with plan.placement.tracing():
            program = collector._chunk.lower(state, *collector._settings, *start).compile()
    return COLLECTIVE.findall(program.as_text())


PPO = small("ppo", normalize_obs=True, normalize_reward=True, lr=0.01)


def test_ppo_matches_one_device_and_resumes_on_two():
    def run(**fields):
        settings = runner(**{"num_envs": 2, "total_timesteps": 384} | fields)
        return train_ppo_multigpu(Drift(), ppo_config=PPO, runner_config=settings)

    one, losses = run(num_devices=1, num_envs=8)
    four, history = run(checkpoint_dir="saved", total_timesteps=256)
    assert (one.env_obs.shape, four.env_obs.shape) == ((1, 8, 1), (4, 2, 1))
    assert four.env_state.addressable_shards[0].data.shape == (1, 2, 37)
    assert_close(history, jax.tree.map(lambda x: x[:2], losses))

    again = {"checkpoint_dir": "saved", "resume": True}
    with pytest.raises(UsageError, match=r"8 environment.*num_devices 1, 2 or 4\."):
        run(num_devices=3, **again)
    with pytest.raises(UsageError, match="On 2 it must be 4, but is 3"):
        run(num_devices=2, num_envs=3, **again)
    two, history = run(num_devices=2, **again)
    assert_close(history, jax.tree.map(lambda x: x[2:], losses))
    assert_close(two.agent_state, one.agent_state)
    assert_close(two.env_state.reshape(8, 37), one.env_state[0])
    assert two.policy(np.float32([0.3])) == one.policy(np.float32([0.3]))
    for fields in ({"num_devices": 2}, {"num_devices": 2, "num_envs": 4}, {"num_devices": 1}):
        assert leaf_bytes(run(**fields, **again)[0].agent_state) == leaf_bytes(two.agent_state)


def test_the_rollout_exchanges_nothing_and_gradients_are_summed():
    found = exchanges(PPO, num_devices=4, num_envs=2, total_timesteps=384)
    assert any("transpose(jvp" in source for _, source in found)
    assert not any("37]" in shapes or "shard_map/" in source for shapes, source in found)


def test_a_large_parameter_takes_half_and_replay_a_quarter():
    algo = small("dqn", hidden_sizes=(1024, 1024), n_step=2, train_freq=8, lr=1e-5)
    fields = {"total_timesteps": 48, "buffer_size": 4 * 101}
    settings = runner(fsdp_devices=2, num_envs=1, **fields)
    found = train_dqn(Drift(), dqn_config=algo, runner_config=settings)

    def shares(tree):
        return [{s.data.nbytes / x.nbytes for s in x.addressable_shards} for x in tree]

    leaves = jax.tree.leaves(found.agent_state)
    large = [leaf for leaf in leaves if leaf.nbytes >= 4 * 2**20]
    assert shares(large) == [{0.5}] * 4  # The weight, its target and Adam's two moments.
    assert shares(jax.tree.leaves(found.agent_state.learner.replay.data)) == [{0.25}] * 6
    between = exchanges(algo, fsdp_devices=2, **fields)
    assert not any(re.search(r"\[(404|202|101)\b|37\]", shapes) for shapes, _ in between)

    _, expected, rows = fit(Drift(), algo, num_envs=4, **fields)
    assert_close(found.agent_state, expected)
    assert column(found.metrics_log, "loss") == pytest.approx(column(rows, "loss"), rel=1e-4)


@pytest.mark.parametrize(
    ("algo", "fields", "message"),
    [
        ({}, {"num_devices": 5}, "sees 4 CPU device.* Use 1 to 4, or .*JAX_NUM_CPU_DEVICES=5"),
        ({}, {"fsdp_devices": 3}, r"divide the 4 device.* Use 1, 2 or 4\."),
        ({}, {"num_devices": 1, "fsdp_devices": 2}, r"divide the 1 device.* Use 1\."),
        ({"num_envs": 6}, {"num_devices": 4}, r"Make it 4 or 8, .*num_devices to 1, 2 or 3\."),
        ({"num_envs": 8}, {"num_devices": 4, "num_envs": 8}, "is 8 on each of 4 devices"),
    ],
)
def test_counts_that_cannot_work_are_refused_with_those_that_can(algo, fields, message):
    with pytest.raises(UsageError, match=message):
        train("CartPole-v1", small("ppo", **algo), **fields)
    assert not Path("run").exists()


def test_what_does_not_divide_is_named(caplog):
    with pytest.raises(UsageError, match=r"environments given is 3.* Make it 2 or 4"):
        train(vector([Toy()] * 3), small("dqn"), num_devices=2)
    with planned(Drift(), small("dqn"), runner(num_devices=3)) as plan:
        assert plan.agent.task.num_envs == 3
    assert "They could share 255 or 258" in caplog.text
    with planned(Drift(), small("dqn"), runner()) as plan:
        assert plan.placement.devices == 1


def test_meshes_and_placing_by_hand():
    assert (get_num_devices(), get_num_devices(2)) == (4, 2)
    assert dict(make_mesh().shape) == {"batch": 4, "fsdp": 1}
    mesh = make_mesh(num_fsdp_devices=2)
    assert dict(mesh.shape) == {"batch": 2, "fsdp": 2}
    tree = {"rows": np.arange(8), "scalar": np.float32(1)}
    split, whole = shard_pytree(tree, mesh), replicate_on_mesh(tree, mesh)
    assert [s.data.tolist() for s in split["rows"].addressable_shards][-2:] == [[4, 5], [6, 7]]
    assert [s.data.shape for s in whole["rows"].addressable_shards] == [(8,)] * 4
    assert split["scalar"].is_fully_replicated
    with pytest.raises(UsageError, match=r"\['rows'\] has 6 rows.* Use 4 or 8"):
        shard_pytree({"rows": np.arange(6)}, mesh)
    for wrong in (lambda: make_mesh(3), lambda: make_mesh(0), lambda: get_num_devices(5)):
        with pytest.raises(UsageError, match="Use 1"):
            wrong()

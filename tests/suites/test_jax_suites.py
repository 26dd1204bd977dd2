"""Jumanji and MuJoCo Playground, against the suites' own steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from runs import leaf_bytes, train
from toys import small
from vibe_rl.cli import main
from vibe_rl.env import make
from vibe_rl.runner.collect.jax_env import JaxEnv

KEY = jax.random.PRNGKey(3)
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _suites_broadcast_freely():
    with jax.numpy_rank_promotion("allow"):
        yield


def test_jumanji_tells_a_termination_from_its_time_limit():
    jumanji = pytest.importorskip("jumanji")
    options = {"num_rows": 4, "num_cols": 4, "time_limit": 5}
    (env, _), theirs = make("jumanji:Snake-v1", **options), jumanji.make("Snake-v1", **options)
    our_step, their_step = jax.jit(env.step), jax.jit(theirs.step)
    for crashes in (False, True):
        (obs, state), (own, timestep) = env.reset(KEY, None), theirs.reset(KEY)
        while not timestep.last():
            action = jnp.int32(0) if crashes else jnp.argmax(obs["action_mask"])
            obs, state, reward, *flags, _ = our_step(KEY, state, action, None)
            own, timestep = their_step(own, action)
            assert jax.device_get(obs) in env.observation_space(None)
            for name, value in timestep.observation._asdict().items():
                np.testing.assert_array_equal(obs[name], value)
            assert (reward, any(flags)) == (timestep.reward, timestep.last())
        assert timestep.discount == 0  # Jumanji itself makes no difference.
        assert flags == [crashes, not crashes]


@pytest.mark.parametrize("name", ["Tetris-v0", "Connector-v3", "MultiCVRP-v0"])
def test_jumanjis_masks_allow_what_its_environments_allow(name):
    jumanji = pytest.importorskip("jumanji")
    env, theirs = JaxEnv(*make(f"jumanji:{name}")), jumanji.make(name)
    (obs, state), (own, timestep) = jax.jit(env.reset)(KEY), jax.jit(theirs.reset)(KEY)
    mask = np.asarray(timestep.observation.action_mask)
    assert obs.mask.tolist() == mask.ravel().tolist()
    if name == "Tetris-v0":
        action, ours = np.argwhere(mask)[-1], np.flatnonzero(mask)[-1]
    else:
        action = ours = np.array([np.flatnonzero(row)[-1] for row in mask])
    new = jax.jit(env.step)(KEY, state, ours)
    own, timestep = jax.jit(theirs.step)(own, action.astype(theirs.action_spec.dtype))
    assert leaf_bytes(new.state) == leaf_bytes(own)
    assert new.reward == pytest.approx(timestep.reward.sum().item()) and not new.terminated


def test_playground_keeps_its_last_observation_and_repeats_actions():
    registry = pytest.importorskip("mujoco_playground").registry
    env, _ = make("playground:CartpoleBalance", episode_length=6, action_repeat=2)
    theirs = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    our_step, their_step = jax.jit(env.step), jax.jit(theirs.step)
    (obs, state), own = jax.jit(env.reset)(KEY, None), jax.jit(theirs.reset)(KEY)
    for time, action in enumerate(np.float32([[0.5], [-1], [0.25]])):
        obs, state, reward, *flags, _ = our_step(KEY, state, action, None)
        own = their_step(first := their_step(own, action), action)
        np.testing.assert_allclose(obs, own.obs, atol=1e-6)
        assert reward == pytest.approx(float(first.reward + own.reward))
        assert flags == [False, time == 2]
    # This task terminates only when its physics has failed.
    assert their_step(own, np.float32([np.nan])).done
    assert our_step(KEY, state, np.float32([np.nan]), None)[3]


@pytest.mark.parametrize(
    ("module", "env_id"),
    [("jumanji", "jumanji:Maze-v0"), ("mujoco_playground", "playground:PendulumSwingup")],
)
def test_a_resume_is_exact(module, env_id):
    pytest.importorskip(module)
    algo = small("a2c", n_steps=8)
    whole = train(env_id, algo, "whole", eval_max_steps=5)
    train(env_id, algo, "parts", eval_max_steps=5, total_timesteps=32)
    parts = train(env_id, algo, "parts", eval_max_steps=5, resume=True)
    assert leaf_bytes(parts.policy._weights) == leaf_bytes(whole.policy._weights)


@pytest.mark.parametrize(
    ("module", "words", "message"),
    [
        ("jumanji", "jumanji:Snake-v0", "Did you mean Snake-v1?"),
        ("jumanji", "jumanji:Snake-v1 --env-kwargs rows=3", "has no option 'rows'"),
        ("jumanji", "jumanji:Snake-v1 --env-kwargs time_limit=0", "at least 1"),
        ("mujoco_playground", "playground:Cartpole", "has no environment Cartpole"),
        ("mujoco_playground", "playground:CartpoleBalance --env-kwargs impl=warp", "no option"),
        (
            "mujoco_playground",
            "playground:CartpoleBalance --env-kwargs sim_dt=a",
            "a finite number",
        ),
    ],
)
def test_mistakes_are_named(module, words, message, capsys):
    pytest.importorskip(module)
    assert main(["check", *words.split()]) == 2
    assert message in capsys.readouterr().err

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from vibe_rl.env import make
from vibe_rl.env.base import is_jax_env
from vibe_rl.errors import UsageError

KEY = np.zeros(2, np.uint32)


def play(name, action, limit, **options):
    """`(obs, reward, terminated, truncated, info)` of every step up to the limit."""
    env, params = make(f"gymnax:{name}", max_steps_in_episode=limit, **options)
    assert is_jax_env(env)
    assert env.time_limit(params) == limit

    def step(state, _):
        obs, state, *rest = env.step(KEY, state, action, params)
        return state, (obs, *rest)

    run = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY, params)[1], length=limit)[1])
    return jax.device_get(run())


@pytest.mark.parametrize("name", ["CartPole-v1", "BernoulliBandit-misc"])
def test_the_limit_truncates_without_terminating(name):
    _, reward, terminated, truncated, info = play(name, 0, limit=3)
    assert truncated.tolist() == [False, False, True]
    assert not terminated.any()
    assert reward.dtype == np.float32
    assert info == {}


def test_a_real_end_on_the_last_step_is_terminated_and_shows_the_last_observation():
    obs, _, terminated, truncated, _ = play("Catch-bsuite", 1, limit=2, rows=3)
    assert terminated.tolist() == truncated.tolist() == [False, True]
    assert not obs[-1, :2].any()  # After a reset, the ball would be in the top row.


def test_an_observation_that_uses_the_limit_sees_the_real_one():
    obs, _, terminated, *_ = play("DiscountingChain-bsuite", 0, limit=4)
    assert obs[:, 1].tolist() == [0.25, 0.5, 0.75, 1]
    assert not terminated.any()


def test_the_space_has_the_dtype_that_is_returned_and_not_the_declared_one():
    env, params = make("gymnax:Catch-bsuite", columns=3)
    assert env.observation_space(params) == spaces.Box(0, 1, (10, 3), np.float32)
    assert env.action_space(params) == spaces.Discrete(3)


def test_spaces_can_be_read_while_tracing():
    env, params = make("gymnax:Pendulum-v1", max_torque=3)

    def check():
        assert env.observation_space(params).high.tolist() == [1, 1, 8]
        assert env.action_space(params) == spaces.Box(-3, 3, (1,))

    jax.eval_shape(check)


def test_nested_spaces_follow_what_is_returned():
    from gymnax.environments import spaces as theirs

    from vibe_rl.env.adapters.gymnax_spaces import convert_space

    pair = theirs.Tuple([theirs.Discrete(3), theirs.Discrete(3)])
    row = theirs.Box(jnp.array([-1, 0]), jnp.array([1, 2]), (1, 2))
    space = theirs.Dict({"pair": pair, "same": row, "longer": row})
    example = {
        "pair": (np.int32(0), np.zeros(1, np.float32)),
        "same": np.zeros(2, np.int32),
        "longer": np.zeros(3, np.float32),
    }
    assert convert_space(space, example) == spaces.Dict(
        pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 2, (1,))]),
        same=spaces.Box(np.array([-1, 0]), np.array([1, 2]), dtype=np.int32),
        longer=spaces.Box(-1, 2, (3,)),
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cartpol-v1", {}, "Did you mean CartPole-v1"),
        ("Zzz", {}, "Its ids are Acrobot-v1, "),
        ("Catch-bsuite", {"row": 3}, "no option 'row'. Did you mean rows.*max_steps_in_episode"),
        ("CartPole-v1", {"gravity": "low"}, "gravity of gymnax:CartPole-v1 must be a finite"),
        ("CartPole-v1", {"max_steps_in_episode": 0}, "at least 1"),
        ("Acrobot-v1", {"available_torque": "all"}, "must be numbers"),
        ("SimpleBandit-bsuite", {}, "needs gymnax 1.x"),
    ],
)
def test_mistakes_are_explained(name, options, message):
    with pytest.raises(UsageError, match=message):
        make(f"gymnax:{name}", **options)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(UsageError, match=r"gymnax:Pong-misc needs gymnax.*\[gymnax\]"):
        make("gymnax:Pong-misc")

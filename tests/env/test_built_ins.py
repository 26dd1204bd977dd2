"""What every built-in environment promises, in JAX and through Gymnasium."""

import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vibe_rl.env import make, registry
from vibe_rl.env.base import is_jax_env
from vibe_rl.errors import UsageError
from vibe_rl.gymnasium_ids import register_with_gymnasium

IDS = list(registry._BUILT_IN)
register_with_gymnasium()


def types(tree):
    return [(leaf.shape, leaf.dtype, leaf.weak_type) for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("env_id", IDS)
def test_types_are_fixed_even_with_traced_params(env_id, x64):
    env, params = make(env_id)
    key, action = jax.random.key(0), env.action_space(params).sample()
    with jax.enable_x64(x64):
        first_obs, first_state = jax.eval_shape(env.reset, key, params)
        obs, state, *scalars, info = jax.eval_shape(env.step, key, first_state, action, params)
    assert is_jax_env(env)
    assert types(state) == types(first_state)
    assert not any(weak for *_, weak in types(state))
    space = env.observation_space(params)
    if env_id.startswith(("Optical", "BitFlip")):
        wanted = [(space[key].shape, space[key].dtype, False) for key in sorted(space)]
    else:
        assert space.dtype == (np.uint8 if "Pixel" in env_id else np.float32)
        wanted = [(space.shape, space.dtype, False)]
    assert types(obs) == types(first_obs) == wanted
    assert types(scalars) == [((), jnp.float32, False), ((), bool, False), ((), bool, False)]
    assert all(value.shape == () for value in info.values())
    assert bool(info) == env_id.startswith(("Optical", "Platformer", "BitFlip"))


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("env_id", IDS)
def test_gymnasium_accepts_it_and_it_draws_what_moves(env_id):
    env = gymnasium.make(f"vibe_rl:vibe_rl/{env_id}", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    for _ in range(9):
        env.step(getattr(env.action_space, "high", 1))
    after = env.render()
    assert after.dtype == np.uint8
    assert (after.shape[0] % 16, after.shape[1] % 16, after.shape[2]) == (0, 0, 3)
    assert after.shape == before.shape
    assert (after != before).any()


def test_the_pole_is_drawn_leaning_the_way_that_it_leans():
    env, params = make("CartPole-v1")
    _, state = env.reset(jax.random.key(0), params)
    frame = env.render(state._replace(vector=np.array([0, 0, 0.5, 0])), params)
    _, columns = np.nonzero((frame == (0xEE, 0x77, 0x33)).all(axis=-1))
    assert columns.mean() > frame.shape[1] / 2 + 10


def test_options_reach_it_through_gymnasium():
    env = gymnasium.make("vibe_rl/GridWorld-v0", size=3, max_steps=150)
    env.reset()
    assert env.step(1)[0].tolist() == [0, 0.5]
    assert [env.step(0)[3] for _ in range(149)] == [False] * 148 + [True]


def test_gymnasium_episodes_start_differently_but_repeat_with_a_seed():
    env = gymnasium.make("vibe_rl/CartPole-v1")
    first, second, again = env.reset(seed=1)[0], env.reset()[0], env.reset(seed=1)[0]
    assert first.tolist() == again.tolist() != second.tolist()


def test_an_action_out_of_range_is_refused_through_gymnasium():
    env = gymnasium.make("vibe_rl/GridWorld-v0").unwrapped
    env.reset()
    with pytest.raises(UsageError, match="action 4 is not in Discrete"):
        env.step(4)


def test_registering_twice_is_silent_and_nothing_imports_jax():
    code = (
        "import sys, gymnasium, vibe_rl.env\n"
        "from vibe_rl.gymnasium_ids import register_with_gymnasium as register\n"
        "register(); register(); vibe_rl.env.make('FrozenLake-v1')[0]()\n"
        "print('jax' in sys.modules, *(i for i in gymnasium.registry if 'vibe_rl' in i))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.split() == ["False", *(f"vibe_rl/{env_id}" for env_id in IDS)]

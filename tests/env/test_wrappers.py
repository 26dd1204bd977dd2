import copy
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vibe_rl.env import AutoResetWrapper, make
from vibe_rl.env.base import is_jax_env

KEY = jax.random.key(0)


class Counter:
    """Counts 0, 1, 2, 3 and ends. Its state holds a key, and its observation is a dict."""

    def __init__(self, terminates=True):
        self.terminates = terminates

    def reset(self, key, params):
        return {"count": jnp.int32(0)}, (jnp.int32(0), key)

    def step(self, key, state, action, params):
        count = state[0] + 1
        flags = (count == 3) & self.terminates, (count == 3) & (not self.terminates)
        return {"count": count}, (count, state[1]), jnp.float32(count), *flags, {"key": key}


def roll(env, steps, params=None):
    def step(state, key):
        obs, state, *rest = env.step(key, state, 0, params)
        return state, (obs, state, *rest)

    return jax.lax.scan(step, env.reset(KEY, params)[1], jax.random.split(KEY, steps))[1]


@pytest.mark.parametrize("terminates", [True, False])
def test_an_ending_gives_the_new_obs_and_the_old_reward(terminates):
    obs, _, reward, terminated, truncated, info = roll(AutoResetWrapper(Counter(terminates)), 6)
    assert obs["count"].tolist() == [1, 2, 0] * 2
    assert info["final_obs"]["count"].tolist() == reward.tolist() == [1, 2, 3] * 2
    assert terminated.tolist() == [False, False, terminates] * 2
    assert truncated.tolist() == [False, False, not terminates] * 2


def test_reset_and_step_get_different_keys():
    _, (_, reset_keys), *_, info = roll(AutoResetWrapper(Counter()), 6)
    keys = jax.random.key_data(jnp.concatenate([reset_keys[2::3], info["key"]]))
    assert len(np.unique(keys, axis=0)) == 8


def test_every_episode_has_its_own_start():
    env, params = make("CartPole-v1", max_steps=1)
    obs, state, *_ = roll(AutoResetWrapper(env), 6, params)
    assert len(np.unique(obs, axis=0)) == 6
    assert state.time.tolist() == [0] * 6


def test_in_a_batch_only_the_finished_environment_resets():
    states = jnp.array([0, 2]), jax.random.split(KEY)
    step = jax.vmap(AutoResetWrapper(Counter()).step, (0, 0, None, None))
    obs, *_ = jax.jit(step)(jax.random.split(KEY), states, 0, None)
    assert obs["count"].tolist() == [1, 0]


def test_wrapping_twice_changes_nothing():
    env = Counter()
    assert AutoResetWrapper(AutoResetWrapper(env)).env is env

    class UsersWrapper(AutoResetWrapper):
        pass

    *_, info = roll(AutoResetWrapper(UsersWrapper(env)), 3)
    assert info["final_obs"]["count"].tolist() == [1, 2, 3]


def test_attributes_are_delegated_and_copies_work():
    env, params = make("GridWorld-v0")
    wrapped = AutoResetWrapper(env)
    for each in (wrapped, copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
        assert is_jax_env(each)
        assert each.default_params() == params


def test_gymnasium_things_and_classes_are_not_jax_environments():
    factory, _ = make("gymnasium:CartPole-v1")
    wrapped = AutoResetWrapper(factory)
    assert wrapped.env is factory
    others = [factory, wrapped, factory(), gymnasium.make_vec("CartPole-v1"), None]
    assert not any(map(is_jax_env, [*others, type(make("CartPole-v1")[0])]))

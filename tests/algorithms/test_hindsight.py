"""Hindsight replay, against a list of the steps, and on goal environments of both kinds."""

import functools
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import vibe_rl
from runs import column, fit, train
from toys import GymToy, JaxToy, Toy, small
from vibe_rl.algorithms import Transition
from vibe_rl.algorithms.replay import HindsightReplay, RingReplay
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_env import open_env
from vibe_rl.runner.goals import goals_of
from vibe_rl.spaces.goals import Goals
from vibe_rl.spaces.layout import packed

STEPS, ENVS, CAPACITY, TRIES = 3, 2, 17, 200
ZERO, NO = jnp.float32(0), jnp.bool(False)
# A step's action and the goal that it achieves are its number. Its real goal is -1. It earns 7
# more than the goals explain, and may end for reasons of its own.
ITEM = Transition(packed([ZERO, ZERO]), ZERO, ZERO, packed([ZERO, ZERO]), NO, NO)
GOALS = Goals(0, 1, lambda achieved, desired: (achieved - desired, achieved == desired))


@jax.jit
def add(replay, numbers, terminated, truncated):
    obs, next_obs = (packed([x, -jnp.ones_like(x)]) for x in (numbers - ENVS, numbers))
    return replay.add(Transition(obs, numbers, numbers + 1 + 7, next_obs, terminated, truncated))


@functools.partial(jax.jit, static_argnums=1)
def survey(replay, n_step):
    slots = jnp.arange(CAPACITY).repeat(TRIES)
    steps, _ = replay.get(slots, n_step, 0.5, jax.random.key(0))
    return jax.tree.map(lambda x: x.reshape(CAPACITY, TRIES), steps)


def empty(strategy, share=1.0):
    return HindsightReplay.around(RingReplay.create(ITEM, CAPACITY, ENVS), GOALS, strategy, share)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.sampled_from([0.0, 0.15, 0.6]))
def test_goals_come_from_the_right_steps_of_the_same_episode(strategy, seed, adds, rate):
    random, replay = np.random.default_rng(seed), empty(strategy)
    numbers = np.arange(adds * STEPS * ENVS, dtype=np.float32).reshape(adds, STEPS, ENVS)
    terminated, truncated = random.random((2, *numbers.shape)) < rate
    ended = terminated | truncated
    for index in range(adds):
        replay = add(replay, numbers[index], terminated[index], truncated[index])
        if random.random() < rate:
            replay, ended[index, -1] = replay.cut_episodes(), True
    ended = ended.reshape(-1, ENVS)
    episodes = (np.cumsum(ended, axis=0) - ended).ravel()
    held, steps = range(max(numbers.size - CAPACITY, 0), numbers.size), survey(replay, 1)
    steps = jax.device_get(steps)
    for number in held:
        own = [x for x in held if (x - number) % ENVS == 0 and episodes[x] == episodes[number]]
        wanted = {"future": own[own.index(number) :], "final": own[-1:], "episode": own}[strategy]
        slot = number % CAPACITY
        goals = steps.obs.parts[1][slot]
        assert set(goals) == set(wanted) and (steps.next_obs.parts[1][slot] == goals).all()
        assert (steps.reward[slot] == number - goals + 7).all()
        assert (steps.terminated[slot] == (goals == number) | terminated.ravel()[number]).all()


def test_n_steps_are_all_relabelled_and_stop_at_the_goal_and_the_other_steps_stay_real():
    numbers, no = np.arange(6, dtype=np.float32).reshape(STEPS, ENVS), np.zeros((STEPS, ENVS), bool)
    steps = jax.tree.map(lambda x: x[0], survey(add(empty("future", 0.8), numbers, no, no), 3))
    columns = steps.obs.parts[1], steps.reward, steps.terminated, steps.next_obs.parts[0]
    found = set(zip(*(x.tolist() for x in columns), strict=True))
    real = -1, 8 + 0.5 * 10 + 0.25 * 12, False, 4
    assert found == {real, (0, 7, True, 0), (2, 5 + 3.5, True, 2), (4, 3 + 2.5 + 1.75, True, 4)}
    assert (steps.obs.parts[1] == -1).mean() == pytest.approx(0.2, abs=0.08)


class Reach(gymnasium.Env):
    """Its method takes one pair of goals. Given batches, it is wrong in silence."""

    observation_space = Dict(achieved_goal=Box(-1, 1, (2,)), desired_goal=Box(-1, 1, (2,)))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def compute_reward(self, achieved, desired, info):
        return np.full(np.shape(achieved)[:-1], -np.linalg.norm(achieved - desired))


def test_a_method_that_takes_no_batches_is_called_for_each_row():
    outcome = jax.jit(goals_of(open_env(Reach()), 1).outcome)
    reward, terminated = outcome(jnp.zeros((2, 2)), jnp.array([[0.3, 0.4], [0.0, 1.0]]))
    assert reward.tolist() == pytest.approx([-0.5, -1]) and terminated is None


def test_the_statistics_of_the_goal_cover_what_takes_its_place():
    class Fixed(Reach):
        def reset(self, *, seed=None, options=None):
            return {"achieved_goal": np.ones(2), "desired_goal": np.zeros(2)}, {}

        def step(self, action):
            return self.reset()[0], -1.0, False, True, {}

    algo = small("dqn", replay="hindsight", normalize_obs=True)
    moments = fit(Fixed, algo, total_timesteps=16)[1].policy.normalizer
    assert moments.mean == pytest.approx([1, 1, 0.5, 0.5])
    assert moments.var == pytest.approx([0, 0, 0.25, 0.25])


class Unrewarded(Reach):
    compute_reward = property()


@pytest.mark.parametrize(
    ("env", "fields", "options", "message"),
    [
        (JaxToy(Toy()), {}, {}, "sees no achieved_goal"),
        (lambda: GymToy(Toy()), {}, {}, "sees no achieved_goal"),
        (Reach, {"obs_keys": ("achieved_goal",)}, {}, "sees no desired_goal"),
        (Unrewarded, {}, {}, r"compute_reward\(achieved_goal, desired_goal, info\)"),
        (Reach, {}, {"frame_stack": 2}, "frame_stack"),
    ],
)
def test_an_environment_that_does_not_suit_is_refused(env, fields, options, message):
    with pytest.raises(UsageError, match=message):
        fit(env, small("dqn", replay="hindsight", **fields), **options)


@pytest.mark.parametrize(
    ("env_id", "replay", "solved"),
    [
        ("BitFlip-v0", "hindsight", True),
        ("vibe_rl/BitFlip-v0", "hindsight", True),
        ("BitFlip-v0", "uniform", False),
    ],
)
@pytest.mark.slow
def test_only_hindsight_learns_to_flip_twelve_bits(env_id, replay, solved):
    fields = {"hidden_sizes": (128,), "batch_size": 64, "train_freq": 4, "gamma": 0.8, "lr": 3e-3}
    algo = small("dqn", replay=replay, target_update_freq=200, epsilon_decay_steps=2000, **fields)
    options = {"total_timesteps": 10_000, "buffer_size": 10_000, "eval_episodes": 30}
    rows = fit(make(env_id, bits=12), algo, num_envs=4, log_interval=1000, **options)[2]
    rate = column(rows, "eval_success_rate")[-1]
    assert rate > 0.85 if solved else rate < 0.15


@pytest.mark.slow
def test_the_policy_needs_no_environment():
    result = train("vibe_rl/BitFlip-v0", small("dqn", replay="hindsight"))
    obs = result.policy.observation_space.sample()
    copies = pickle.loads(pickle.dumps(result.policy)), vibe_rl.load_policy(result.run_dir)
    assert [policy(obs) for policy in copies] == [result.policy(obs)] * 2

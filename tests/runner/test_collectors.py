"""What reaches the agents and the log, from every kind of environment."""

import multiprocessing

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorWrapper

from runs import column, fit, leaf_bytes, runner, stored
from toys import ALGORITHMS, COLLECTORS, FORMS, GymToy, JaxToy, Toy, small, toy_for, vector
from vibe_rl.env import make
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.runner.collect.collector import clock_at, counter, increment, iteration_keys
from vibe_rl.runner.plan import planned


def check_three_step_episodes(state, rows, terminates):
    data = stored(state.learner.replay)
    assert data.obs[:, 0].tolist() == [0, 0, 1, 1, 2, 2] * 16
    assert (data.next_obs == data.obs + 1).all()
    last = data.next_obs[:, 0] == 3
    assert (data.terminated == (last & terminates)).all()
    assert (data.truncated == (last & (not terminates))).all()
    episodes = [row for row in rows if "episode_return" in row]
    assert column(episodes, "step") == [step for step in range(6, 97, 6) for _ in range(2)]
    for row in episodes:
        assert {name: row[name] for name in row.keys() - {"step", "wall_time"}} == {
            "episode_return": 3,
            "episode_length": 3,
            "time": 3,
            "info_step": 7,
        }


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_only_real_transitions_are_stored(form, terminates):
    _, state, rows = fit(FORMS[form](Toy(terminates=terminates)), small("dqn"), num_envs=2)
    check_three_step_episodes(state, rows, terminates)


@pytest.mark.slow
def test_subprocesses_are_spawned_and_give_the_same():
    def factory():
        child = multiprocessing.current_process()
        assert child.name == "MainProcess" or type(child).__name__ == "SpawnProcess"
        return GymToy(Toy(terminates=False))

    _, state, rows = fit(factory, small("dqn"), num_envs=2, subprocess_envs=True, eval_episodes=1)
    check_three_step_episodes(state, rows, terminates=False)
    assert not multiprocessing.active_children()


def test_a_vector_that_cannot_be_held_still_stores_no_reset_step():
    envs = VectorWrapper(vector([Toy(length=2), Toy(length=7)]))
    _, state, rows = fit(envs, small("dqn", train_freq=8))
    data = stored(state.learner.replay)
    assert len(data.obs) == 96
    assert (data.next_obs == data.obs + 1).all()
    for env in range(2):  # Wherever the next row does not follow on, the episode is marked ended.
        broken = data.obs[env + 2 :: 2, 0] != data.next_obs[env:-2:2, 0]
        assert (data.terminated | data.truncated)[env:-2:2][broken].all()
    assert set(column(rows, "episode_length")) == set(column(rows, "episode_return")) == {2, 7}


def test_gymnasiums_native_vector_trains():
    _, _, rows = fit(gymnasium.make_vec("CartPole-v1", 3), small("ppo"), total_timesteps=480)
    assert column(rows, "episode_return") == column(rows, "episode_length") != []


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_starts_differ_between_episodes_and_environments(env_id):
    _, state, _ = fit(make(env_id), small("dqn"), num_envs=2, total_timesteps=256)
    data = stored(state.learner.replay)
    starts = [*data.obs[:2], *data.obs[2:][data.terminated[:-2]]]
    assert len({start.tobytes() for start in starts}) == len(starts) > 4


@pytest.mark.parametrize(
    ("form", "algorithm"),
    [
        *((form, name) for form in COLLECTORS for name in (*ALGORITHMS, "a2c", "qrdqn")),
        *(
            pytest.param(form, name, marks=pytest.mark.slow)
            for form, names in (("jax", ("pqn", "tqc", "td3")), ("gymnasium", ("crossq", "ddpg")))
            for name in names
        ),
    ],
)
def test_a_time_limit_is_not_terminal(form, algorithm):
    cold = {"critic_lr": 0.03, "init_alpha": 1e-6, "autotune_alpha": False}
    fields = {
        "ppo": {"lr": 0.05, "lr_schedule": "linear", "n_epochs": 4},
        "a2c": {"lr": 0.05, "lr_schedule": "linear"},
        "dqn": {"lr": 0.03, "target_update_freq": 20},
        "qrdqn": {"lr": 0.03, "lr_schedule": "linear", "target_update_freq": 20, "dueling": True},
        "pqn": {"lr": 0.05, "lr_schedule": "linear", "n_epochs": 4},
        "sac": {**cold, "tau": 0.2},
        "tqc": {**cold, "tau": 0.2, "lr_schedule": "linear", "replay": "prioritized"},
        "crossq": {**cold, "lr_schedule": "linear"},
        "td3": {"critic_lr": 0.03, "tau": 0.2, "n_step": 3},
        "ddpg": {"critic_lr": 0.03, "tau": 0.2},
    }[algorithm]
    env = FORMS[form](toy_for(algorithm, length=5, terminates=False, slope=0.0, offset=1.0))
    agent, state, rows = fit(env, small(algorithm, gamma=0.9, **fields), total_timesteps=2000)
    if algorithm in ("ppo", "a2c"):
        value = state.policy.network(agent.inputs(None, jnp.ones((1, 1))))[1][0]
    else:
        value = column(rows, "q_mean")[-1]
    assert value == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("form", COLLECTORS)
def test_the_log_has_raw_rewards(form):
    algo = small("ppo", normalize_reward=True, n_steps=12)
    _, state, rows = fit(FORMS[form](Toy(reward=100.0)), algo)
    assert set(column(rows, "episode_return")) == set(column(rows, "eval_return")) == {300}
    assert state.learner.reward_scaler.returns.tolist() == [0]


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        ("dqn", Discrete(3, start=-5)),
        ("ppo", Discrete(3, start=7)),
        ("ppo", Box(0.1, np.inf, (), np.float64)),
        ("ppo", Box(-3, 3, (2,), np.int64)),
        ("sac", Box(np.array([[100, 0.1], [-3, 5]]), np.array([[200, 0.3], [-1, 5]]), dtype=float)),
    ],
)
def test_environments_receive_members_of_their_space(algorithm, space):
    class Judge(JaxToy):
        def step(self, key, state, action, params):
            obs, state, _, *rest = super().step(key, state, action, params)
            low = jnp.float32(space.low if isinstance(space, Box) else space.start)
            high = jnp.float32(space.high if isinstance(space, Box) else space.start + space.n - 1)
            assert action.shape == space.shape
            return obs, state, ((low <= action) & (action <= high)).all(), *rest

    for env in (Judge(Toy(actions=space)), lambda: GymToy(Toy(actions=space))):
        _, state, rows = fit(env, small(algorithm))
        assert set(column(rows, "episode_return")) == {3}
        if algorithm == "sac":  # Warm-up and policy actions are on one scale.
            assert np.abs(stored(state.learner.replay).action).max() <= 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("form", COLLECTORS)
@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_nan_is_traced_to_its_step_and_source(form, algorithm, source):
    field = "nan_obs_at" if source == "observation" else "nan_reward_at"
    env = FORMS[form](toy_for(algorithm, length=50, **{field: 21}))
    with pytest.raises(NonFiniteError, match=f"At step 42, .* in an? {source}"):
        fit(env, small(algorithm), num_envs=2)


@pytest.mark.parametrize("form", COLLECTORS)
def test_a_diverged_loss_is_named(form):
    with pytest.raises(NonFiniteError, match=r"At step 16, .* the loss \(\w+_loss\)"):
        fit(FORMS[form](Toy(reward=1e30)), small("ppo"))


def test_counting_passes_two_to_the_thirty_two():
    assert increment(jnp.asarray(counter(2**32 - 1)), jnp.int32(3)).tolist() == [1, 2]
    counts = [jnp.asarray(counter(n)) for n in (0, 1, 2**31, 2**32, 2**32 + 1)]
    keys = [key for count in counts for key in iteration_keys(jnp.uint32([1, 2]), count).tolist()]
    assert len(set(map(tuple, keys))) == 10
    clock = clock_at(counts[3], 4, jnp.float32(2**33))
    assert (clock.step, clock.progress) == (2.0**34, 0.5)


def test_chunks_of_any_length_give_the_same_bits_across_the_32_bit_boundary():
    with planned(make("CartPole-v1"), small("ppo"), runner(total_timesteps=2**40)) as plan:
        ends = []
        for counts in ([60], [1, 7, 22, 30]):
            state, iteration = plan.collector.initial_state(), 2**32 - 20
            for count in counts:
                state, _ = plan.collector.advance(state, iteration, count)
                iteration += count
            ends.append(leaf_bytes(state))
    assert ends[0] == ends[1]


def test_environments_that_break_the_contract_are_refused():
    class FiveValues(JaxToy):
        def step(self, *arguments):
            return super().step(*arguments)[:5]

    class WrongShape(GymToy):
        def reset(self, **options):
            return np.zeros(3), {}

    one = GymToy(Toy())
    for env, message in [
        (FiveValues(Toy()), "returns 5 values"),
        (WrongShape(Toy()), r"shape \(3,\)"),
        (lambda: one, "same environment each time"),
        (object(), "not a gymnasium.Env"),
    ]:
        with pytest.raises(UsageError, match=message):
            fit(env, small("ppo"))


def test_made_environments_are_closed_and_given_ones_are_not():
    made, given = [], GymToy(Toy())
    fit(lambda: made.append(GymToy(Toy())) or made[-1], small("dqn"), num_envs=2)
    fit(given, small("dqn"), num_envs=2)
    assert [env.closed for env in made] == [True] * 4
    assert not given.closed


@pytest.mark.parametrize("subprocesses", [False, True])
def test_an_environments_exception_reaches_the_caller(subprocesses):
    class Broken(GymToy):
        def step(self, action):
            raise ZeroDivisionError("the pump is dry")

    with pytest.raises(ZeroDivisionError, match="the pump is dry"):
        fit(lambda: Broken(Toy()), small("dqn"), subprocess_envs=subprocesses, eval_episodes=1)
    assert not multiprocessing.active_children()


def test_a_state_of_python_numbers_is_not_cut_to_integers():
    class Drifting(JaxToy):
        def reset(self, key, params):
            return jnp.zeros(1), (0, 0)

        def step(self, key, state, action, params):
            place, speed = state[0] + state[1], state[1] + 0.25
            return jnp.full(1, place), (place, speed), 0.0, False, False, {}

    _, state, _ = fit(Drifting(Toy()), small("dqn"), eval_max_steps=1)
    assert state.learner.replay.data.next_obs[:4, 0].tolist() == [0, 0.25, 0.75, 1.5]

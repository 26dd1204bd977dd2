import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from puzzles import Guess, GymPuzzle
from runs import fit, runner, train
from toys import COLLECTORS, FORMS, GymToy, Toy, small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.collector import counter
from vibe_rl.runner.plan import planned
from vibe_rl.spaces.layout import packed
from vibe_rl.types import Clock, Transition

KEY = jax.random.PRNGKey(0)


def build(algorithm, space, actions=2, **fields):
    config = small(algorithm, **fields)
    task = Task(space, Discrete(actions), obs_keys=config.obs_keys)
    return algorithm_of(config).agent(config, task)


def rows_of(agent, *observations):
    columns = zip(*map(agent.task.layout.pick, observations), strict=True)
    batch = agent.task.layout.for_device(packed([np.array(column) for column in columns]))
    return jax.jit(agent.index)(batch).tolist()


def test_q_learning_finds_the_grids_exact_values():
    algo = small("q_learning", bins=5, gamma=0.9, lr=1.0, epsilon_end=1.0)
    values = fit(make("GridWorld-v0"), algo, total_timesteps=40_000, num_envs=4)[1].policy.values
    before_goal = 7 - np.add.outer(np.arange(5), np.arange(5)).ravel()[:-1]
    wanted = 0.9**before_goal - 0.01 * (1 - 0.9**before_goal) / 0.1
    np.testing.assert_allclose(values.max(axis=1)[:-1], wanted, rtol=1e-5)


@pytest.mark.parametrize("form", COLLECTORS)
def test_a_time_limit_is_not_terminal(form):
    env = FORMS[form](Toy(length=5, terminates=False))
    algo = small("q_learning", bins=1, gamma=0.9, lr=0.5)
    np.testing.assert_allclose(fit(env, algo, total_timesteps=600)[1].policy.values, 10, rtol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "fields", "mean"),
    [
        ("ucb_bandit", {}, 4),
        ("epsilon_greedy_bandit", {}, 4),
        ("epsilon_greedy_bandit", {"min_lr": 0.5}, 5.25),
    ],
)
def test_bandits_average_every_reward_even_when_environments_meet(algorithm, fields, mean):
    agent = build(algorithm, Discrete(2), **fields)
    obs, never = np.int32([[1, 1, 0, 1]]), np.zeros((1, 4), bool)
    steps = Transition(obs, obs, np.float32([[1, 2, -3, 9]]), obs, never, never)
    table = jax.jit(agent.update)(agent.init(KEY), steps, KEY, Clock(4.0, 0.0))[0].policy
    np.testing.assert_allclose(table.values, [[-3, 0], [0, mean]], rtol=1e-6)
    assert table.visits.tolist() == [[1, 0], [0, 3]]
    assert agent.act(table, None, np.int32([0]), None)[0] == 0  # Not the untried action's 0.


def test_the_confidence_bound():
    agent = build("ucb_bandit", Discrete(1), 3, confidence=3.0)
    found = agent.preferences(jnp.float32([[0.5, 0.1, 0]]), jnp.int32([[16, 4, 0]]))
    np.testing.assert_allclose(found, [[1.2495, 1.5989, np.inf]], rtol=1e-4)


def test_ucb_mostly_pulls_the_best_arm():
    visits = fit(GymPuzzle(Guess("discrete")), small("ucb_bandit"), total_timesteps=900)[
        1
    ].policy.visits
    # An arm that pays 1 less is pulled only while sqrt(2 ln N / n) is above 1.
    assert visits[~np.eye(3, dtype=bool)].max() <= 2 * np.log(900)


def test_every_combination_has_its_own_row():
    space = Dict(a=MultiDiscrete([2, 3], start=[-1, 4]), b=MultiBinary(2), c=Box(7, 20, (), int))
    grid = np.ndindex(2, 3, 2, 2, 14)
    members = [{"a": [i - 1, j + 4], "b": [k, m], "c": n + 7} for i, j, k, m, n in grid]
    assert rows_of(build("q_learning", space), *members) == list(range(336))


def test_continuous_entries_are_binned_and_clipped():
    agent = build("q_learning", Box(np.float32([-1, 3]), np.float32([1, 3])), bins=4)
    values = [-7, -1, -0.51, -0.49, 0.2, 1, 7]
    assert rows_of(agent, *([x, 3] for x in values)) == [0, 0, 0, 1, 2, 3, 3]


def test_one_hot_keys_make_a_small_table_and_the_mask_is_left_out():
    keys = {
        "source": MultiBinary(14),
        "destination": Box(0, 1, (14,)),
        "action_mask": MultiBinary(2),
    }
    agent, hot = build("q_learning", Dict(keys), max_table_size=1000), np.eye(14)
    pairs = [{"source": a, "destination": b, "action_mask": [1, 0]} for a in hot for b in hot]
    assert (len(set(rows_of(agent, *pairs))), agent.index.rows) == (14 * 14, 15 * 15)


def test_short_flags_stay_flags_beside_a_long_one_hot_key():
    assert build("q_learning", Dict(a=MultiBinary(3), b=MultiBinary(30))).index.rows == 8 * 31


def test_a_step_does_not_copy_the_table():
    with planned(make("GridWorld-v0"), small("q_learning", bins=300), runner(num_envs=4)) as plan:
        collector, start = plan.collector, (counter(0), np.int32(1))
        state = jax.eval_shape(collector.initial_state)
        program = collector._chunk.lower(state, *collector._settings, *start).compile()
    assert program.memory_analysis().temp_size_in_bytes < 300 * 300 * 4 * 4 / 2


def test_keys_choose_the_context():
    space = Dict(source=Discrete(14), load=Box(0, np.inf, (9,)), action_mask=MultiBinary(2))
    assert build("ucb_bandit", space, obs_keys="source").index.rows == 14
    assert build("ucb_bandit", space, obs_keys="source,action_mask").index.rows == 56


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(-1, 1, (7,)), "20,000,000 entries, but algo.max_table_size is 10,000,000"),
        (Box(0, 255, (40, 40, 3), np.uint8), r"about 10\^11560 entries"),
        (Dict(speed=Box(0, np.inf, (1,))), "finite bounds.*key 'speed'"),
        (MultiBinary(40), "the observation is not one-hot"),
    ],
)
def test_a_table_that_cannot_be_built_is_refused(space, message, tmp_path):
    class Sampled(GymToy):
        def reset(self, **options):
            super().reset(**options)
            return space.sample(), {}

        def step(self, action):
            return space.sample(), *super().step(action)[1:]

    env = Sampled(Toy())
    env.observation_space = space
    space.seed(0)
    with pytest.raises(UsageError, match=message):
        train(env, small("q_learning"))
    assert not list(tmp_path.iterdir())

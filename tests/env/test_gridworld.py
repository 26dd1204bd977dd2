import jax
import numpy as np
import pytest

from vibe_rl.env import make

UP, RIGHT, DOWN, LEFT = range(4)


def walk(actions, env_id="GridWorld-v0", **options):
    env, params = make(env_id, **options)
    key = jax.random.PRNGKey(0)
    step = jax.jit(lambda state, action: env.step(key, state, action, params))
    obs, state = jax.jit(lambda: env.reset(key, params))()
    assert obs.ndim == 3 or obs.tolist() == [0, 0]
    steps = []
    for action in actions:
        obs, state, reward, terminated, truncated, _ = step(state, action)
        steps.append((obs.tolist(), float(reward), bool(terminated), bool(truncated)))
    return map(list, zip(*steps, strict=True))


def test_the_shortest_path_returns_0_93():
    obs, rewards, terminated, truncated = walk([RIGHT] * 4 + [DOWN] * 4)
    assert sum(rewards) == pytest.approx(0.93)
    assert (obs[-1], rewards[-1]) == ([1, 1], 1)
    assert terminated == [False] * 7 + [True]
    assert not any(truncated)


def test_each_action_moves_one_cell():
    obs, *_ = walk([DOWN, RIGHT, UP, LEFT])
    assert obs == [[0.25, 0], [0.25, 0.25], [0, 0.25], [0, 0]]


def test_every_wall_stops_the_agent():
    obs, *_ = walk([UP, LEFT, RIGHT, RIGHT, LEFT, DOWN, DOWN], size=2)
    assert obs == [[0, 0], [0, 0], [0, 1], [0, 1], [0, 0], [1, 0], [1, 0]]


@pytest.mark.parametrize(("options", "limit"), [({}, 100), ({"max_steps": 3}, 3)])
def test_the_limit_truncates_without_terminating(options, limit):
    _, _, terminated, truncated = walk([UP] * limit, **options)
    assert truncated == [False] * (limit - 1) + [True]
    assert not any(terminated)


def test_the_far_wall_is_exactly_1_where_float32_rounds_badly():
    obs, *_ = walk([RIGHT] * 41, size=42)
    assert obs[-1] == [0, 1]


def test_pixels_show_the_same_walk_with_the_agent_over_the_goal_at_the_end():
    actions, options = [UP, RIGHT, DOWN, RIGHT, DOWN], {"size": 3, "max_steps": 4, "goal_reward": 2}
    places, *outcome = walk(actions, **options)
    images, *pixel_outcome = walk(actions, "PixelGridWorld-v0", **options)
    assert pixel_outcome == outcome
    for (row, column), image in zip(np.multiply(places, 2).astype(int), images, strict=True):
        cells = np.zeros((3, 3, 3))
        cells[2, 2] = 0, 255, 0
        cells[row, column] = 255, 0, 255
        np.testing.assert_array_equal(image, cells.repeat(8, axis=0).repeat(8, axis=1))

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.errors import UsageError
from vibe_rl.spaces import (
    ActionDecoder,
    checked_space,
    features,
    flat_size,
    space_from_json,
    space_to_json,
)


@st.composite
def boxes(draw):
    shape = draw(st.sampled_from([(), (1,), (3,), (2, 2)]))
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int64, np.uint8]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    low = rng.uniform(0 if dtype is np.uint8 else -100, 100, shape)
    high = low + rng.uniform(0, 100, shape) * (rng.random(shape) < 0.8)
    if np.issubdtype(dtype, np.floating):
        low = np.where(rng.random(shape) < 0.2, -np.inf, low)
        high = np.where(rng.random(shape) < 0.2, np.inf, high)
    return Box(np.asarray(low).astype(dtype), np.asarray(high).astype(dtype), shape, dtype)


@given(boxes(), st.integers(0, 2**32))
def test_any_action_decodes_to_a_member(space, seed):
    actions = np.random.default_rng(seed).normal(0, 2, (5, flat_size(space))).astype(np.float32)
    decoded = ActionDecoder(space)(actions)
    assert all(space.contains(decoded[index, ...]) for index in range(5))


@given(boxes() | st.builds(Discrete, st.integers(1, 50), start=st.integers(-9, 9)))
def test_spaces_survive_strict_json(space):
    restored = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert restored == space
    assert np.array_equal(getattr(restored, "low", 0), getattr(space, "low", 0))


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_bounded_entries_are_scaled_and_others_are_not(array):
    largest = np.finfo(np.float32).max
    space = Box(np.float32([100, 0, -largest]), np.float32([200, np.inf, largest]))
    decoded = ActionDecoder(space)(array([[-1.0, 7.0, 3.0], [0.5, -7.0, -3.0], [9.0, 0.0, 0.0]]))
    assert decoded.tolist() == [[100, 7, 3], [175, 0, -3], [200, 0, 0]]


def test_whole_numbers_get_equal_shares():
    actions = np.linspace(-0.999, 0.999, 300)[:, None]
    assert np.bincount(ActionDecoder(Box(0, 2, (1,), int))(actions)[:, 0]).tolist() == [100] * 3


def test_discrete_spaces_may_start_anywhere():
    space = Discrete(3, start=-1)
    assert ActionDecoder(space)(np.array([0, 2])).tolist() == [-1, 1]
    assert features(space, jnp.array([-1, 1])).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_images_are_flattened_and_scaled():
    image = jnp.array([[[0, 51], [102, 255]]], jnp.uint8)
    inputs = jax.device_get(features(Box(0, 255, (2, 2), np.uint8), image))
    np.testing.assert_allclose(inputs, [[0, 0.2, 0.4, 1]], rtol=1e-6)


def test_other_spaces_are_refused_by_name():
    with pytest.raises(UsageError, match="observation space is a Dict"):
        checked_space(Dict(a=Discrete(2)), "observation")

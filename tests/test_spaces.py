import enum
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from vibe_rl.errors import UsageError
from vibe_rl.spaces.actions import ActionDecoder, action_size, check_action_space
from vibe_rl.spaces.features import flat_features, flat_size, image_axes
from vibe_rl.spaces.layout import Layout
from vibe_rl.spaces.masks import as_mask, choices
from vibe_rl.spaces.records import layout_to_json, space_from_json, space_to_json

SHAPES = st.sampled_from([(1,), (3,), (2, 2)])
SEEDS = st.integers(0, 2**32)


@st.composite
def boxes(draw):
    shape = draw(st.just(()) | SHAPES)
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int64, np.uint8]))
    rng = np.random.default_rng(draw(SEEDS))
    low = rng.uniform(0 if dtype is np.uint8 else -100, 100, shape)
    high = low + rng.uniform(0, 100, shape) * (rng.random(shape) < 0.8)
    if np.issubdtype(dtype, np.floating):
        low = np.where(rng.random(shape) < 0.2, -np.inf, low)
        high = np.where(rng.random(shape) < 0.2, np.inf, high)
    return Box(np.asarray(low).astype(dtype), np.asarray(high).astype(dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    shape, rng = draw(SHAPES), np.random.default_rng(draw(SEEDS))
    dtype = draw(st.sampled_from([np.int64, np.int8]))
    return MultiDiscrete(rng.integers(1, 6, shape), dtype, start=rng.integers(-9, 9, shape))


DISCRETES = st.builds(Discrete, st.integers(1, 50), start=st.integers(-9, 9))
CHOSEN = DISCRETES | multi_discretes() | st.builds(MultiBinary, st.just(3) | st.just((2, 2)))
NESTED = st.recursive(
    boxes() | CHOSEN,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from(["z", "a", "a.b", 3]), inner, min_size=1).map(
            lambda items: Dict(list(items.items()))
        )
    ),
    max_leaves=6,
)


@given(boxes() | CHOSEN, SEEDS)
def test_any_action_decodes_to_a_member(space, seed):
    rng = np.random.default_rng(seed)
    if isinstance(space, Box):
        actions = rng.normal(0, 2, (5, action_size(space))).astype(np.float32)
    else:
        actions = rng.integers(choices(space), size=(5, action_size(space)), dtype=np.int32)
    decoded = ActionDecoder(space)(actions)
    assert all(space.contains(decoded[index, ...]) for index in range(5))


@given(NESTED)
def test_spaces_survive_strict_json(space):
    restored = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert restored == space
    assert np.array_equal(getattr(restored, "low", 0), getattr(space, "low", 0))


@given(NESTED, SEEDS)
def test_picking_and_nesting_lose_nothing(space, seed):
    space.seed(seed)
    obs, layout = space.sample(), Layout(space)
    assert data_equivalence(layout.nest(layout.pick(obs)), obs)


@settings(max_examples=12)
@given(boxes() | CHOSEN, SEEDS)
def test_features_are_gymnasiums_own_flattening(space, seed):
    space.seed(seed)
    obs = space.sample()
    batch = Layout(space).for_device(np.asarray(obs)[None])
    found = jax.jit(lambda x: flat_features(space, x))(batch)
    assert found.shape == (1, flat_size(space))
    np.testing.assert_allclose(found[0], gymnasium.spaces.flatten(space, obs), rtol=1e-6)


def test_the_order_of_a_dict_does_not_matter():
    one, two = Dict(b=Discrete(2), a=Discrete(3)), Dict(a=Discrete(3), b=Discrete(2))
    assert Layout(one).pick({"b": 1, "a": 2}) == Layout(two).pick({"a": 2, "b": 1}) == [2, 1]


def test_keys_select_whole_branches_and_leave_out_what_cannot_be_read():
    space = Dict(arm=Tuple([Discrete(2), Discrete(3)]), armour=Discrete(4), note=Text(5))
    assert [part.name for part in Layout(space, ["arm"]).parts] == ["arm.0", "arm.1"]
    assert Layout(space, ["armour", "arm.1"]).nest([5, 6]) == {"arm": ((), 5), "armour": 6}
    assert (
        Layout(space_from_json(space_to_json(space)), ["arm"]).parts == Layout(space, ["arm"]).parts
    )


def test_enum_keys_keep_their_places_in_a_file():
    names = enum.Enum("Names", {"GOAL": "target", "POSITION": "agent"}, type=str)
    space = Dict({names.GOAL: Discrete(9), names.POSITION: Discrete(9)})
    loaded = space_from_json(json.loads(json.dumps(space_to_json(space))))
    obs = {names.GOAL: 1, names.POSITION: 2}
    assert Layout(space).pick(obs) == Layout(loaded).pick(obs) == [2, 1]


def test_a_huge_key_that_is_left_out_does_not_lock_the_file():
    layout = Layout(Dict(a=Tuple([Discrete(10**9), Discrete(3)])), ["a.1"])
    assert Layout(space_from_json(layout_to_json(layout)), ["a.1"]).parts == layout.parts


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_unbounded_whole_actions_are_not_scaled(dtype):
    assert ActionDecoder(Box(0, np.inf, (1,), dtype))(np.array([[2.0]])).tolist() == [[3]]


def test_whole_numbers_beyond_32_bits_do_not_wrap():
    layout = Layout(Box(0, 2**40, (1,), np.int64))
    assert layout.for_device(np.array([[2**35]])).tolist() == [[2**35]]


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_bounded_entries_are_scaled_and_others_are_not(array):
    largest = np.finfo(np.float32).max
    space = Box(np.float32([100, 0, -largest]), np.float32([200, np.inf, largest]))
    decoded = ActionDecoder(space)(array([[-1.0, 7.0, 3.0], [0.5, -7.0, -3.0], [9.0, 0.0, 0.0]]))
    assert decoded.tolist() == [[100, 7, 3], [175, 0, -3], [200, 0, 0]]


def test_whole_numbers_get_equal_shares():
    actions = np.linspace(-0.999, 0.999, 300)[:, None]
    assert np.bincount(ActionDecoder(Box(0, 2, (1,), int))(actions)[:, 0]).tolist() == [100] * 3


def test_bytes_are_scaled():
    image = jnp.array([[[0, 51], [102, 255]]], jnp.uint8)
    inputs = jax.device_get(flat_features(Box(0, 255, (2, 2), np.uint8), image))
    np.testing.assert_allclose(inputs, [[0, 0.2, 0.4, 1]], rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (Box(0, 255, (210, 160, 3), np.uint8), (0, 1)),
        (Box(0, 255, (3, 210, 160), np.uint8), (1, 2)),
        (Box(0, 255, (84, 84), np.uint8), (0, 1)),
        (Box(0, 255, (4, 84, 84, 3), np.uint8), (1, 2)),
        (Box(0, 255, (4, 3, 84, 96), np.uint8), (2, 3)),
        (Box(0, 1, (8, 8, 12), bool), (0, 1)),
        (Box(0, 1, (10, 10, 4)), (0, 1)),
        (Box(0, 255, (7, 7, 3), np.uint8), None),
        (Box(0, 1, (14, 14)), None),
        (Box(-5, 5, (10, 10, 4)), None),
    ],
)
def test_images_are_recognised(space, axes):
    assert image_axes(space) == axes


def test_masks_come_in_many_forms():
    for value in ([1, 0, 1], (True, False, True), np.float32([[1, 0, 1]]), jnp.int8([1, 0, 1])):
        assert as_mask(value, Discrete(3)).tolist() == [True, False, True]
    ragged = (np.int8([1, 0]), np.int8([0, 0, 1]))
    assert as_mask(ragged, MultiDiscrete([2, 3])).tolist() == [True, False, False, False, True]


def deep(levels):
    return Tuple([deep(levels - 1)]) if levels else Discrete(2)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Layout(Dict(note=Text(5))), "key 'note' is a Text.*algo.obs_keys"),
        (lambda: Layout(Dict(speed=Discrete(2)), ["sped"]), "Did you mean speed"),
        (lambda: Layout(Discrete(2), ["a"]), "with no keys"),
        (lambda: Layout(Box(0, 1, (0,))), "is empty"),
        (lambda: Layout(deep(17)), "more than 16 levels"),
        (lambda: Layout(Tuple([Discrete(2)] * 1025)), "the most is 1,024"),
        (lambda: Layout(Discrete(3, start=2**40)), "32 bits"),
        (lambda: Layout(Dict(a=Discrete(2))).pick({"b": 0}), "lacks 'a'"),
        (lambda: check_action_space(Dict(a=Text(2))), "part .a. is a Text"),
        (lambda: as_mask([1, 0], Discrete(3)), "has 2 flags.*needs 3"),
        (lambda: as_mask([1, 0], MultiBinary(2)), "needs 4, one for each option"),
        (lambda: as_mask([0, -np.inf], Discrete(2)), "true or 1 to allow"),
        (lambda: as_mask([0, -(10**9)], Discrete(2)), "true or 1 to allow"),
        (lambda: as_mask([0, 1, 2], Discrete(3)), "true or 1 to allow"),
        (lambda: Layout(Dict({(0, 1): Discrete(2)})), "text or whole numbers"),
        (lambda: Layout(Box(0, 255, (1,), np.uint8)).check(np.array([0.5])), "cannot hold"),
        (lambda: Layout(Box(0, 255, (1,), np.uint8)).check(jnp.array([0.5])), "cannot hold"),
        (lambda: Layout(Discrete(3)).check(3), "cannot hold"),
        (lambda: as_mask("yes", Discrete(3)), "true or 1 to allow"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt()


def test_a_huge_record_is_refused_before_it_is_built():
    box = {"type": "Box", "shape": [2**13, 2**13], "dtype": "float32", "low": [0], "high": [1]}
    with pytest.raises(ValueError, match="more than 67,108,864 entries"):
        space_from_json({"type": "Tuple", "spaces": [box, box]})

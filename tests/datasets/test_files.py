"""Reading logged steps, and refusing those that would be misread."""

import json
import pickle
import warnings
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from puzzles import Guess, GymPuzzle
from runs import STORED
from vibe_rl.datasets import npz
from vibe_rl.datasets.steps import read_steps
from vibe_rl.errors import UsageError
from vibe_rl.spaces.actions import ActionDecoder
from vibe_rl.spaces.layout import Layout

OBS, BOX = Box(-1, 1, (2,)), Box(9, 13, (1,))
GOOD = {
    "observations": np.arange(8.0).reshape(4, 2),
    "actions": np.array([5, 6, 7, 5]),
    "rewards": np.array([0.5, 0, 0, 1]),
    "next_observations": np.arange(2.0, 10).reshape(4, 2),
    "terminations": np.array([False, False, False, True]),
    "truncations": np.zeros(4, bool),
}


def read(source="data.npz", obs=OBS, actions=None, masked=False, outcomes=True):
    decoder = ActionDecoder(actions or Discrete(3, start=5))
    return read_steps(source, Layout(obs), decoder, masked=masked, outcomes=outcomes)


def saved(changes=(), **options):
    arrays = GOOD | dict(changes)
    np.savez("data.npz", **{name: x for name, x in arrays.items() if x is not None})
    return read(**options)


def with_entry(name, at, value):
    array = GOOD[name].astype(float)
    array[at] = value
    return {name: array}


def test_steps_come_on_the_agents_scale():
    steps = saved()
    assert (steps.action.tolist(), steps.action.dtype) == ([0, 1, 2, 0], np.int32)
    assert (steps.obs.tolist(), steps.obs.dtype) == (GOOD["observations"].tolist(), np.float32)
    assert steps.terminated.tolist() == [False, False, False, True]
    steps = saved({"actions": [9, 10, 11, 13.000001]}, actions=BOX)
    np.testing.assert_allclose(steps.action, [[-1], [-0.5], [0], [1]], atol=1e-6)


def test_arrays_as_people_save_them_read_alike():
    untidy = {
        "Observations": np.asfortranarray(GOOD["observations"].astype(">f2")),
        "ACTIONS": GOOD["actions"].astype(float)[:, None],
        "rewards": GOOD["rewards"][:, None],
        "next_observations": GOOD["next_observations"].astype(np.uint8),
        "terminations": GOOD["terminations"].astype(np.float32),
        "truncations": [0, 0, 0, 0],
        "notes": ["kept apart"],
    }
    np.savez_compressed("untidy.npz", **untidy)
    for found, expected in zip(read("untidy.npz")[:6], saved()[:6], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_cloning_needs_only_observations_and_actions():
    absent = dict.fromkeys(("rewards", "next_observations", "terminations", "truncations"))
    steps = saved(absent, outcomes=False)
    assert (steps.reward, steps.next_obs, steps.ended.any()) == (None, None, False)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (with_entry("observations", (2, 1), np.nan), {}, "observations holds nan in row 2"),
        (
            with_entry("next_observations", 3, 1e300),
            {},
            r"next_observations holds 1e\+300 in row 3",
        ),
        (with_entry("rewards", 1, -np.inf), {}, "rewards holds -inf in row 1"),
        (with_entry("actions", 3, 4), {}, r"actions holds 4.0 in row 3, which is not in Discrete"),
        (with_entry("actions", 1, 5.5), {}, "actions holds 5.5 in row 1"),
        (with_entry("terminations", 2, 2), {}, "row 2, which is not true or false"),
        ({"actions": [9, 13.01, 9, 9]}, {"actions": BOX}, "13.01 in row 1, which is outside"),
        ({"observations": np.zeros((5, 2))}, {}, r"shape \(5, 2\), but must have \(4, 2\)"),
        ({"observations": np.zeros((4, 3))}, {}, r"observations has the shape \(4, 3\)"),
        ({"observations": [0, 1, 9, 2]}, {"obs": Discrete(3)}, "observations holds 9 in row 2"),
        ({"observations": [0, 256, 0, 0]}, {"obs": Box(0, 255, (), np.uint8)}, "256 in row 1"),
        ({"actions": np.zeros(0)}, {}, "actions has no rows"),
        ({"actions": 5}, {}, r"actions has the shape \(\)"),
        ({"rewards": list("abcd")}, {}, "rewards must hold numbers"),
        ({"terminations": None, "dones": [0] * 4}, {}, "no array terminations. Its .* dones"),
        ({"Actions": GOOD["actions"]}, {}, "two arrays named actions"),
        ({"format_version": 2}, {}, "version 2 is newer than 1. Upgrade"),
        ({"format_version": "1"}, {}, "format_version must be a whole number"),
        ({"action_masks": np.ones((4, 2))}, {"masked": True}, r"must have \(4, 3\)"),
        ({"action_masks": [[1, 1, 0]] * 4}, {"masked": True}, "7 in row 2, which its mask forbids"),
    ],
)
def test_a_wrong_array_is_refused_with_its_row(changes, options, message):
    with pytest.raises(UsageError, match=f"Cannot use the data set data.npz: .*{message}"):
        saved(changes, **options)


def test_masks_that_only_one_side_has_get_a_warning(caplog):
    assert saved(masked=True, outcomes=False).obs.mask.all()
    assert "has no action_masks" in caplog.text
    assert saved({"action_masks": np.ones((4, 3))}).obs.shape == (4, 2)
    assert "action_masks is left out" in caplog.text


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_nothing_is_unpickled():
    with pytest.raises(UsageError, match="observations holds Python objects"):
        saved({"observations": np.array([Trap()] * 4)})
    Path("data.npz").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UsageError, match=r"numpy\.savez did not write it"):
        read()
    assert not Path("sprung").exists()


def test_size_is_judged_before_unpacking(monkeypatch):
    with zipfile.ZipFile("data.npz", "w") as archive, archive.open("actions.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UsageError, match="actions is damaged"):
        read()
    monkeypatch.setattr(npz, "MAX_BYTES", 2**20)
    np.savez_compressed("data.npz", actions=np.zeros(2**20))
    with pytest.raises(UsageError, match="unpacked, it is larger than the limit"):
        read()


def test_a_damaged_file_is_refused_or_reads_as_before():
    expected, data = saved(), Path("data.npz").read_bytes()
    random, refused = np.random.default_rng(0), 0
    for at in random.integers(len(data), size=150):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]):
            Path("data.npz").write_bytes(damaged)
            try:
                np.testing.assert_equal(read(), expected)
            except UsageError:
                refused += 1
    assert refused > 200


@given(
    st.sampled_from(
        [
            Discrete(4, start=-2),
            MultiDiscrete([[2, 3]], start=[[7, -1]]),
            MultiBinary((2, 2)),
            Box(np.float32([-3, 0, 5, -np.inf]), np.float32([1, np.inf, 5, np.inf])),
            Box(-2, 4, (2, 1), np.int8),
        ]
    ),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_encoding_an_action_undoes_decoding(space, rescale, seed):
    space.seed(seed)
    members, decoder = np.array([space.sample()] * 2), ActionDecoder(space, rescale=rescale)
    np.testing.assert_allclose(decoder(decoder.encode(members)), members, atol=1e-6)


@pytest.fixture
def minari_puzzle(monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    puzzle = Guess("multi-discrete", masks="obs")
    env, played = minari.DataCollector(GymPuzzle(puzzle)), []
    for seed in range(3):
        obs, _ = env.reset(seed=seed)
        for _ in range(puzzle.length):
            played.append(int(obs["clue"][1]) - 4)
            obs = env.step(played[-1])[0]
    with warnings.catch_warnings(action="ignore"):  # It asks for an author, and much else.
        env.create_dataset("puzzles/guess-v0")
    return {"obs": puzzle.space, "actions": puzzle.actions, "masked": True}, played


def test_a_minari_data_set_by_id_or_directory(minari_puzzle):
    spaces, played = minari_puzzle
    for source in ("puzzles/guess-v0", "store/puzzles/guess-v0"):
        steps = read(source, **spaces)
        assert steps.action.tolist() == played == (steps.obs.parts[1][:, 1] - 4).tolist()
        assert steps.obs.mask.argmin(axis=1).tolist() == [(clue + 1) % 3 for clue in played]
        assert steps.next_obs.parts[1][:3].tolist() == steps.obs.parts[1][1:4].tolist()
        assert steps.truncated.tolist() == [False, False, False, True] * 3
    with pytest.raises(UsageError, match="Fetch it first with minari download"):
        read("puzzles/other-v0")
    with pytest.raises(UsageError, match="no such file"):
        read("other.npz")


def test_minari_builds_no_environment_that_a_file_names(minari_puzzle):
    path = Path("store/puzzles/guess-v0/data/metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    metadata["env_spec"] = gymnasium.spec("CartPole-v1").to_json()
    path.write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="does not give its spaces"):
        read("puzzles/guess-v0", **minari_puzzle[0])


def test_a_recording_of_version_1_still_reads():
    env = gymnasium.make("CartPole-v1")
    steps = read(str(STORED / "recording_v1.npz"), env.observation_space, env.action_space)
    assert steps.truncated.tolist() == [False, False, False, False, True] * 2
    assert steps.reward.tolist() == [1] * 10
    np.testing.assert_array_equal(steps.next_obs[:4], steps.obs[1:5])

"""What a saved pytree may hold, and which templates and files are refused."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vibe_rl.checkpoint import (
    DamagedCheckpointError,
    list_steps,
    load_checkpoint,
    load_eqx,
    load_metadata,
    save_checkpoint,
    save_eqx,
)
from vibe_rl.errors import UsageError


class State(NamedTuple):
    net: eqx.Module
    extras: dict


def make_state(seed):
    key = jax.random.key(seed)
    extras = {
        "key": key,
        "keys": jax.random.split(jax.random.key(seed, impl="rbg"), 2),
        "none": None,
        "nothing": (),
        "empty": jnp.zeros((0, 3), jnp.int32),
        "mask": jnp.array([True, seed == 0]),
        "half": jnp.full(2, seed + 0.5, jnp.bfloat16),
        "weak": jnp.asarray(seed + 0.25),
        "host": np.array([2**40 + seed]),
        "numpy scalar": np.float64(seed / 3),
        "python": [seed == 0, 2**40 + seed, seed / 7, f"text {seed}"],
        "a/b.c": {"d": jnp.array(seed)},
        "a/b": {"c.d": jnp.array(seed + 10)},
    }
    return State(eqx.nn.MLP(2, 3, 4, 1, key=key), extras)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for left, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert type(left) is type(right)
        if isinstance(right, jax.Array):
            assert jax.typeof(left) == jax.typeof(right)
        assert np.all(left == right)


@pytest.fixture(params=["orbax", "eqx"])
def through(request):
    def round_trip(tree, like):
        if request.param == "eqx":
            save_eqx("new/model.eqx", tree)
            return load_eqx("new/model.eqx", like=like)
        save_checkpoint("new/saves/", tree, step=7)
        return load_checkpoint("new/saves/", like=like, step=7)

    return round_trip


def test_every_kind_of_leaf_comes_back(through):
    assert_same(through(make_state(0), make_state(1)), make_state(0))


def test_a_template_may_be_abstract(through):
    tree = {"w": jnp.arange(3.0), "key": jax.random.key(4), "count": 5}
    found = through(tree, jax.eval_shape(lambda: tree))
    assert_same(found, tree | {"count": jnp.asarray(5)})


def test_a_counter_that_jit_made_an_array_fits_a_python_template(through):
    assert_same(through({"n": jnp.int32(9)}, {"n": 0}), {"n": 9})


def test_64_bit_values_are_not_cut(through):
    assert through(np.array([2**40]), jax.ShapeDtypeStruct((1,), np.int64)).tolist() == [2**40]


def test_a_tree_without_stored_arrays(through):
    tree = {"n": 3, "keys": jax.random.split(jax.random.key(0), 0)}
    assert_same(through(tree, tree | {"n": 0}), tree)


@pytest.mark.parametrize(
    ("like", "words"),
    [
        ({"w": np.zeros(4, "f4"), "n": 0}, r"\['w'\] is float32 of shape \(3,\).*\(4,\)"),
        ({"w": np.zeros(3, "i4"), "n": 0}, r"\['w'\] is float32.*int32"),
        ({"v": np.zeros(3, "f4"), "n": 0}, r"\['v'\] is absent in the checkpoint"),
        ({"w": None, "n": 0}, r"\['w'\].*absent in the template"),
        ({"w": abs, "n": 0}, r"\['w'\].*a function"),
        ({"w": np.zeros(3, "f4"), "n": 0.0}, r"\['n'\] is a Python int"),
    ],
)
def test_a_wrong_template_is_refused_by_leaf(through, like, words):
    with pytest.raises(UsageError, match=words):
        through({"w": jnp.ones(3), "n": 1}, like)


@pytest.mark.parametrize("leaf", [{1, 2}, np.array(["a"]), jax.ShapeDtypeStruct((), "f4")])
def test_a_leaf_that_would_be_lost_is_refused(through, leaf):
    with pytest.raises(UsageError, match=r"leaf \['odd'\]"):
        through({"odd": leaf}, None)
    assert not Path("new").exists()


def test_saving_a_step_again_replaces_it():
    save_checkpoint("saves/", {"w": jnp.zeros(2)}, step=1000)
    assert load_metadata("saves") == {}
    notes = {"env": "GridWorld-v0", "low": -np.inf, "rows": list(range(50_000))}
    path = save_checkpoint("saves/", {"w": jnp.ones(2)}, step=1000, metadata=notes)
    assert load_metadata("saves", 1000) == notes
    assert load_checkpoint(path, {"w": jnp.zeros(2)})["w"].tolist() == [1, 1]
    assert len(list(path.glob("arrays-*"))) == 1


def test_no_step_means_the_directory_itself_or_the_latest():
    save_checkpoint("alone", 5)
    for step in (9, 10):
        save_checkpoint("many", step, step=step)
    assert (load_checkpoint("alone", 0), load_checkpoint("many", 0)) == (5, 10)
    with pytest.raises(UsageError, match=r"step 3\. .* 9, 10"):
        load_checkpoint("many", 0, step=3)
    with pytest.raises(UsageError, match="no checkpoints"):
        load_metadata("absent")
    assert list_steps("absent") == [] and not Path("absent").exists()


def test_replicating_adds_a_leading_axis():
    state = make_state(0)
    save_checkpoint("saves/", state, step=1)
    found = load_checkpoint("saves/", like=state, step=1, replicate_to=4)
    assert found.extras["key"].shape == (4,)
    assert found.extras["host"].tolist() == [[2**40]] * 4
    np.testing.assert_array_equal(found.net.layers[0].bias, [state.net.layers[0].bias] * 4)


def test_damage_to_any_file_is_found_quietly(capfd):
    tree = {"w": np.arange(5000.0)}
    good = save_checkpoint("good", tree, step=1)
    for file in (path for path in good.rglob("*") if path.is_file()):
        data = file.read_bytes()
        flipped = bytearray(data)
        flipped[len(data) // 2] ^= 1
        for spoiled in (None, data[:-1], flipped):
            shutil.copytree(good, "bad/step_1", dirs_exist_ok=True)
            copy = "bad/step_1" / file.relative_to(good)
            copy.unlink() if spoiled is None else copy.write_bytes(spoiled)
            with pytest.raises(DamagedCheckpointError, match="step_1"):
                load_checkpoint("bad", tree)
            with pytest.raises(DamagedCheckpointError):
                load_metadata("bad", 1)
    assert load_checkpoint("good", tree)["w"][-1] == 4999
    assert capfd.readouterr().err == ""
    assert not issubclass(DamagedCheckpointError, UsageError)


def test_a_newer_format_is_refused():
    file = save_checkpoint("saves", 1, step=1) / "checkpoint.json"
    file.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UsageError, match=r"format_version 2.*Upgrade"):
        load_checkpoint("saves", 1)


def test_a_damaged_eqx_file_is_found():
    path = save_eqx("model.eqx", np.arange(100.0))
    data = path.read_bytes()
    for spoiled in (b"", data[:500], data[:-1], data[:500] + b"\xff" + data[501:]):
        path.write_bytes(spoiled)
        with pytest.raises(DamagedCheckpointError, match=r"model\.eqx"):
            load_eqx(path, np.zeros(100))


def test_files_pass_to_and_from_equinox():
    ours, other = ((make_state(seed).net, seed, jnp.full(2, seed, "bfloat16")) for seed in (0, 1))
    assert_same(eqx.tree_deserialise_leaves(save_eqx("a.eqx", ours), other), ours)
    eqx.tree_serialise_leaves("b.eqx", ours)
    assert_same(load_eqx("b.eqx", other), ours)
    with pytest.raises(UsageError, match=r"\[2\] is bfloat16"):
        load_eqx("b.eqx", (*other[:2], jnp.zeros(2)))


def test_a_pickle_in_an_eqx_file_is_not_loaded():
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(DamagedCheckpointError, match="not an Equinox file"):
        load_eqx("objects.npy", np.zeros(1))

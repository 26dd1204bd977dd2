import functools
import json
import operator
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import batch_space
from jax import lax

import vibe_rl
from puzzles import OBSERVATIONS
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy, operators
from vibe_rl.export.graph import Graph, Tensor
from vibe_rl.export.translate import translate
from vibe_rl.policy.policy import parts_of
from vibe_rl.spaces.masks import choices

STORED = Path(__file__).parents[1] / "stored"
SEEN = {name: space for name, (space, _) in OBSERVATIONS.items()}
VECTOR, FOUR = Box(-3, 3, (3,)), Discrete(4, start=-2)
CNN = {"cnn_channels": (3, 2), "cnn_features": 6}
FLAGS = Box(0, 1, (2, 4), np.float32)
ROWS = 200  # As many as the export's own trial, so that the policy compiles once.

CASES = {
    "nested, masks and memory": (
        ("ppo", SEEN["nested"], MultiDiscrete([3, 2], start=[1, -1])),
        {"masked": True, "recurrent": True, "memory_size": 5, "normalize_obs": True},
    ),
    "an image in a dict, and a shared backbone": (
        ("a2c", SEEN["image in a dict"], MultiBinary((2, 2))),
        {"shared_backbone": True, "masked": True, **CNN},
    ),
    "unbounded actions": (
        ("ppo", Box(-3, 3, (2, 2), np.float64), Box(np.float32([0, -1]), np.float32([np.inf, 9]))),
        {"activation": "silu"},
    ),
    "whole actions": (("a2c", SEEN["discrete"], Box(10**9, 10**9 + 9, (2, 1), np.int64)), {}),
    "strided frames": (("dqn", Box(0, 255, (2, 17, 18), np.uint8), FOUR), CNN),
    "stacked masks, dueling quantiles": (
        ("qrdqn", Dict(action_mask=FLAGS, x=VECTOR), FOUR),
        {"masked": True, "dueling": True},
    ),
    "a mask that the network does not see": (
        ("dqn", Dict(action_mask=MultiBinary(4), x=VECTOR, y=Discrete(2)), FOUR),
        {"masked": True, "obs_keys": ("x",)},
    ),
    "a tuple of masks": (
        ("ppo", Dict(action_mask=Tuple([MultiBinary(2), MultiBinary(3)])), MultiDiscrete([2, 3])),
        {"masked": True},
    ),
    "squashed actions": (
        ("sac", Tuple([VECTOR, Box(0, 255, (2,), np.uint8)]), Box(-3, 7, (2,), np.float64)),
        {"normalize_obs": True},
    ),
    "layer norm": (("pqn", VECTOR, FOUR), {"masked": True}),
    "batch renormalisation": (("crossq", VECTOR, Box(-3, 7, (2,))), {}),
    "a deterministic actor": (("td3", VECTOR, Box(-3, 7, (2,))), {"action_noise": "ou"}),
    "gsde with squashing": (("tqc", VECTOR, Box(-3, 7, (2,))), {"use_sde": True}),
    "gsde": (("ppo", VECTOR, Box(-3, 7, (2,))), {"use_sde": True, "shared_backbone": True}),
    "an lstm": (
        ("ppo", VECTOR, FOUR),
        {"recurrent": True, "recurrent_cell": "lstm", "memory_size": 3, "activation": "gelu"},
    ),
    "an unpadded cnn": (
        ("dqn", Box(0, 255, (38, 41, 1), np.uint8), FOUR),
        {"cnn_layout": "nature", "cnn_channels": (2, 2), "activation": "elu"},
    ),
    "bins": (("q_learning", VECTOR, FOUR), {"masked": True}),
    "one-hot keys": (
        ("ucb_bandit", Dict(a=MultiBinary(30), b=Box(0, 1, (20,)), c=SEEN["discrete"]), FOUR),
        {"max_table_size": 10_000},
    ),
    "no context": (("epsilon_greedy_bandit", VECTOR, FOUR), {"bins": 1}),
}


def exported(policy):
    export_policy(policy, "policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx")


def names(values):
    return [value.name for value in values]


def feed_for(session, obs):
    paths = json.loads(session.get_modelmeta().custom_metadata_map["observation_paths"])
    return {name: functools.reduce(operator.getitem, path, obs) for name, path in paths.items()}


def rounded_masks(obs):
    if isinstance(obs, dict) and getattr(obs.get("action_mask"), "dtype", None) == np.float32:
        return obs | {"action_mask": obs["action_mask"].round()}
    return obs


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_the_policys_actions(case, new_policy):
    policy = new_policy(*CASES[case][0], **CASES[case][1])
    session, random = exported(policy), np.random.default_rng(1)
    observations = batch_space(policy.observation_space, ROWS)
    observations.seed(1)
    obs = rounded_masks(observations.sample())
    feed, extras = feed_for(session, obs), {}
    for name in set(names(session.get_inputs())) - feed.keys():
        if name == "memory":
            extras[name] = random.uniform(-1, 1, (ROWS, parts_of(policy).agent.memory_size)).astype(
                np.float32
            )
        else:
            extras[name] = random.random((ROWS, sum(choices(policy.action_space)))) < 0.4
    wanted = [x for x in policy.step(obs, **extras) if x is not None]
    assert len(np.unique(wanted[0], axis=0)) > 1 or case == "no context"
    for rows in (slice(None), slice(1)):
        found = session.run(None, {name: x[rows] for name, x in (feed | extras).items()})
        for x, y in zip(found, wanted, strict=True):
            np.testing.assert_allclose(x, y[rows], rtol=0, atol=1e-4, strict=True)


def test_observations_on_the_edges_of_bins_reach_the_same_rows(new_policy):
    policy = new_policy("q_learning", Box(-0.7, 2.3, (1,)), Discrete(50), bins=ROWS)
    obs = np.linspace(-0.7, 2.3, ROWS, endpoint=False, dtype=np.float32)[:, None]
    assert exported(policy).run(None, {"obs": obs})[0].tolist() == policy(obs).tolist()


def test_a_plain_policy_has_one_input_one_output_and_no_critic(new_policy):
    session = exported(new_policy("ppo", SEEN["channels last"], FOUR, **CNN))
    (obs,), (action,) = session.get_inputs(), session.get_outputs()
    assert (obs.name, obs.type, obs.shape) == ("obs", "tensor(uint8)", ["batch", 9, 8, 3])
    assert (action.name, action.type, action.shape) == ("action", "tensor(int64)", ["batch"])
    used = [node.op_type for node in onnx.load("policy.onnx").graph.node]
    assert (used.count("Conv"), used.count("MatMul")) == (2, 3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["format_version"] == "1"
    assert json.loads(metadata["action_space"])["start"] == -2


def test_names_never_collide(new_policy):
    one = Box(0, 1, (1,))
    keys = {"a": Dict(b=one), "a.b": one, "action": one, "action_": one, "memory": one, 7: one}
    space, chosen = Dict(keys | {"note": Text(3)}), tuple(map(str, keys))
    policy = new_policy("a2c", space, FOUR, True, recurrent=True, obs_keys=chosen)
    session = exported(policy)
    assert names(session.get_inputs()) == [
        *("7", "a.b", "a.b_", "action__", "action_", "memory_", "action_mask", "memory")
    ]
    assert names(session.get_outputs()) == ["action", "next_memory"]


class Attentive(eqx.Module):
    layers: tuple

    def __init__(self, observation_space, *, key):
        self.layers = (
            eqx.nn.Conv2d(2, 4, 3, padding=1, key=key),
            eqx.nn.MultiheadAttention(2, 4, key=key),
            eqx.nn.LayerNorm(4),
        )

    def __call__(self, obs):
        conv, attention, norm = self.layers
        x = eqx.nn.MaxPool2d(2, 3)(jax.nn.gelu(conv(obs))).reshape(4, -1).T
        return norm(attention(x, x, x).mean(axis=0))


def test_a_users_encoder_exports(new_policy):
    policy = new_policy("sac", SEEN["channels first"], Box(-1, 1, (2,)), encoder=Attentive)
    obs = np.random.default_rng(1).integers(256, size=(ROWS, 2, 8, 9), dtype=np.uint8)
    np.testing.assert_allclose(exported(policy).run(None, {"obs": obs})[0], policy(obs), atol=1e-4)


def many_primitives(x):
    where = x.argmax(axis=1)
    total, sums = lax.scan(lambda a, row: (a * 0.5 + row, a), jnp.zeros(4), x, reverse=True)
    return [
        *(total, sums, x[::-1, 1::2], x[where[0]], x[:, where], x[np.array([2, 0])]),
        jnp.take(x, where * 2 - 3, axis=0, fill_value=7),
        jnp.take_along_axis(x, where[:, None], axis=1),
        lax.cond(x[0, 0] > 0, jnp.sin, lambda x: -x, x),
        jnp.einsum("ij,ik->ikj", x, x[:, :2]),
        jnp.stack([x, jnp.tile(x[:1], (3, 1))], axis=2) ** 3,
        jnp.pad(x, ((1, 0), (0, 2)), constant_values=2).cumsum(axis=0),
        (where - 2) // 2 + (where - 2) % 3 + (where & 1),
        (where.astype(jnp.uint8) - 2) * 3,
        jax.nn.softplus(x) + jax.nn.elu(x) + jax.nn.log_softmax(x) + x.std() + (x * 4).round(),
    ]


def test_primitives_keep_their_meaning_along_a_batch():
    x = Tensor("x", (3, 4), np.dtype(np.float32))
    graph = Graph([x])
    results = translate(graph, many_primitives, x)
    model = onnx.helper.make_model(
        graph.finish({f"y{number}": y for number, y in enumerate(results)}),
        opset_imports=[onnx.helper.make_opsetid("", 18)],
        ir_version=8,
    )
    batch = np.random.default_rng(0).normal(size=(12, 3, 4)).astype(np.float32)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": batch})
    for ours, wanted in zip(found, jax.jit(jax.vmap(many_primitives))(batch), strict=True):
        np.testing.assert_allclose(ours, np.asarray(wanted), rtol=1e-5, atol=1e-5, strict=True)


def test_an_unsupported_primitive_is_named(new_policy):
    policy = new_policy("dqn", VECTOR, FOUR, encoder=eqx.nn.Lambda(jnp.sort))
    with pytest.raises(UsageError, match="the JAX primitive sort"):
        export_policy(policy, "out/policy.onnx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_wrong_graph_is_never_written(has_runtime, monkeypatch):
    policy = vibe_rl.load_policy(STORED / "sac_v1")
    if not has_runtime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    export_policy(policy, "policy.onnx")
    before = Path("policy.onnx").read_bytes()
    monkeypatch.setitem(operators.RULES, "tanh", operators.RULES["neg"])
    with pytest.raises(UsageError, match="differs from the policy"):
        export_policy(policy, "policy.onnx")
    assert Path("policy.onnx").read_bytes() == before


def test_the_command_exports_and_refuses_mistakes(new_policy, capsys, monkeypatch):
    assert main(["export", str(STORED / "sac_v1"), "--output", "new/sac.onnx"]) == 0
    assert capsys.readouterr().out == "new/sac.onnx\n"
    new_policy("dqn", VECTOR, FOUR, encoder=eqx.nn.Identity).save("mine")
    Path("nets.py").write_text("from equinox.nn import Identity")
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["export", "mine", "--encoder", "nets:Identity", "--output", "mine.onnx"]) == 0
    before = set(Path().iterdir())
    monkeypatch.setitem(sys.modules, "onnx", None)
    for args, message in [
        ("mine", "--output"),
        ("absent --output x", "no run or policy file"),
        ("mine --output x", "Supply its class"),
        ("mine --output x --format tflite", "invalid choice"),
        ("mine --output ./mine", "replace the policy"),
        ("mine --encoder nets:Identity --output new", "is a directory"),
        ("mine --encoder nets:Identity --output x.pt", "Use the format onnx"),
        ("mine --encoder nets:Identity --output x", "pip install '.[onnx]'"),
    ]:
        assert main(["export", *args.split()]) == 2
        assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before
    del sys.modules["nets"]

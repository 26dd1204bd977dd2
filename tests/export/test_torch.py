import re
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, flatten

from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy
from vibe_rl.export.torch_file import state_dict

MANUAL = Path(__file__).parents[2] / "docs/export.md"
VECTOR, FOUR = Box(-3, 3, (3,)), Discrete(4, start=-2)
MIXED = Dict(a=Discrete(3, start=1), b=Box(0, 255, (2,), np.uint8), c=VECTOR)
CASES = {
    "ppo": (MIXED, MultiDiscrete([3, 2], start=[1, 0]), {"shared_backbone": True, "masked": True}),
    "a2c": (VECTOR, Box(-4, 9, (2, 1), np.int64), {"hidden_sizes": (), "activation": "silu"}),
    "qrdqn": (VECTOR, FOUR, {"dueling": True, "hidden_sizes": (8, 6)}),
    "sac": (MIXED, Box(-3, 7, (2,)), {}),
    "tqc": (VECTOR, Box(-3, 7, (2,)), {"activation": "gelu", "clip_obs": 0.5}),
    "crossq": (VECTOR, Box(-3, 7, (2,)), {"hidden_sizes": (8, 6)}),
    "bc": (VECTOR, FOUR, {"activation": "elu", "normalize_eps": 0.3}),
    "ddpg": (VECTOR, Box(-3, 7, (2,)), {"activation": "leaky_relu"}),
}


@pytest.fixture(params=CASES)
def policy(request, new_policy):
    observations, actions, fields = CASES[request.param]
    return new_policy(request.param, observations, actions, normalize_obs=True, **fields)


def test_the_layers_form_one_chain(policy):
    state = state_dict(policy)  # It tries the tensors against the policy.
    weights = [x for name, x in state.items() if name.endswith(".weight")]
    assert [x.shape[1] for x in weights] == [len(state["obs_mean"]), *map(len, weights[:-1])]
    assert f"layers.{2 * len(weights) - 2}.bias" in state
    assert all(f"`{re.sub(r'[0-9]+', 'N', name)}`" in MANUAL.read_text() for name in state)


def test_the_layout_gives_the_actions_by_hand(new_policy):
    policy = new_policy("sac", VECTOR, Box(-3, 7, (2,)), normalize_obs=True)
    state, obs = state_dict(policy), np.random.default_rng(0).normal(0, 9, (200, 3))
    assert (state["format_version"], bytes(state["activation"])) == (1, b"ReLU")
    assert [state[f"action_{x}"].tolist() for x in ("scale", "offset")] == [[5, 5], [2, 2]]
    x = ((obs - state["obs_mean"]) * state["obs_scale"]).clip(-10, 10)
    x = np.maximum(x @ state["layers.0.weight"].T + state["layers.0.bias"], 0)
    x = np.tanh(x @ state["layers.2.weight"].T + state["layers.2.bias"])
    np.testing.assert_allclose(5 * x + 2, policy(obs), atol=1e-4)


def test_the_manuals_torch_code_gives_the_policys_actions(policy):
    torch = pytest.importorskip("torch")
    export_policy(policy, "policy.pt")
    names = {}
    exec(re.search(r"```text\n(import torch.*?)```", MANUAL.read_text(), re.DOTALL)[1], names)
    space = policy.observation_space
    space.seed(0)
    obs = [space.sample() for _ in range(50)]
    found = names["act"](torch.tensor(np.array([flatten(space, x) for x in obs], np.float32)))
    np.testing.assert_allclose(found.numpy(), [policy(x) for x in obs], atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "observations", "fields", "message"),
    [
        ("q_learning", VECTOR, {}, "is a table.*onnx"),
        ("dqn", Box(0, 255, (8, 8), np.uint8), {}, "has a CNN.*onnx"),
        ("ppo", VECTOR, {"recurrent": True}, "has memory.*onnx"),
        ("pqn", VECTOR, {}, "such as layer norm.*onnx"),
        ("dqn", VECTOR, {}, r"pip install '.\[torch\]'"),
    ],
)
def test_refusals(algorithm, observations, fields, message, new_policy, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=message):
        export_policy(new_policy(algorithm, observations, FOUR, **fields), "policy", "torch")
    assert not list(Path().iterdir())

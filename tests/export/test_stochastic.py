"""A stochastic export gives the distribution that the policy samples from."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from scipy import special, stats

from vibe_rl.cli import main
from vibe_rl.export import export_policy
from vibe_rl.policy.policy import Policy, parts_of

VECTOR, LOPSIDED = Box(-2.0, 2.0, (3,)), Box(np.float32([1, -1]), np.float32([7, 0]))
OBS = np.random.default_rng(0).uniform(-2, 2, (20, 3)).astype(np.float32)
CENTRE, RADIUS = np.array([4, -0.5]), np.array([3, 0.5])


def outputs(policy, **feed):
    policy.save("policy.safetensors")
    assert main(["export", "policy.safetensors", "--output", "p.onnx", "--stochastic"]) == 0
    session = onnxruntime.InferenceSession("p.onnx")
    found = dict(zip([x.name for x in session.get_outputs()], session.run(None, feed), strict=True))
    return found, session.get_modelmeta().custom_metadata_map["distribution"].strip('"')


@pytest.mark.parametrize("algorithm", ["ppo", "qrdqn", "q_learning"])
def test_logits_give_the_probabilities(algorithm, new_policy):
    agent, weights, origin = parts_of(new_policy(algorithm, VECTOR, Discrete(4), masked=True))
    weights = weights if algorithm == "ppo" else weights._replace(epsilon=np.float32(0.2))
    policy, mask = Policy(agent, weights, origin), np.tile([True, False, True, True], (20, 1))
    found, kind = outputs(policy, obs=OBS, action_mask=mask)
    assert (list(found), kind) == (["action", "logits"], "categorical")
    expected = policy.probabilities(OBS, mask)
    np.testing.assert_allclose(special.softmax(found["logits"], 1), expected, atol=1e-5)


def test_a_gaussian_is_in_the_spaces_units_and_an_input_gives_way_to_its_names(new_policy):
    policy = new_policy("ppo", Dict(mean=VECTOR), LOPSIDED, recurrent=True, memory_size=2)
    found, kind = outputs(policy, mean_=OBS, memory=np.zeros((20, 2), np.float32))
    assert (list(found), kind) == (["action", "next_memory", "mean", "log_std"], "gaussian")
    actions = np.tile([2.0, -0.25], (20, 1))
    density = stats.norm.logpdf(actions, found["mean"], np.exp(found["log_std"])).sum(axis=1)
    np.testing.assert_allclose(density, policy.log_prob({"mean": OBS}, actions), atol=1e-4)


def squashed_density(mean, log_std, u):
    slope = RADIUS * (1 - np.tanh(u) ** 2)
    return (stats.norm.logpdf(u, mean, np.exp(log_std)) - np.log(slope)).sum(axis=1)


def test_sac_gives_the_gaussian_before_tanh_in_both_formats(new_policy):
    policy, u = new_policy("sac", VECTOR, LOPSIDED, hidden_sizes=()), np.full((20, 2), 0.3)
    expected = policy.log_prob(OBS, CENTRE + RADIUS * np.tanh(u))
    found, kind = outputs(policy, obs=OBS)
    assert kind == "squashed_gaussian"
    np.testing.assert_allclose(squashed_density(found["mean"], found["log_std"], u), expected, 1e-3)

    torch = pytest.importorskip("torch")
    export_policy(policy, "p.pt", stochastic=True)
    state = {name: x.numpy() for name, x in torch.load("p.pt", weights_only=True).items()}
    mean, log_std = (
        OBS @ state[f"{x}.weight"].T + state[f"{x}.bias"] for x in ("layers.0", "log_std")
    )
    found = squashed_density(mean, log_std.clip(*state["log_std_range"]), u)
    np.testing.assert_allclose(found, expected, rtol=1e-3)

"""The runs, policies and models that the release wrote still load, act and learn as they did."""

import shutil

import numpy as np
import pytest

import vibe_rl
from released import cases
from released.cases import MODELS, POLICIES, RELEASE, RESUMED_STEPS, RUNS, STEPS
from vibe_rl.metrics import read_metrics

EXPECTED = RELEASE / "expected"
QUICK = ("ppo", "dqn", "sb3_dqn")
# Another JAX version or level of optimisation moves a weight by about 1e-7. Losing the optimiser's
# state or the replay moves one by over 5e-3, and losing SAC's targets by as little as 7e-5.
TOLERANCE = 1e-5


def resumable(names):
    return [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in names]


def recorded(name):
    with np.load(EXPECTED / f"{name}.npz") as arrays:
        return dict(arrays)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(
            found[name], array, rtol=TOLERANCE, atol=TOLERANCE, err_msg=name, strict=True
        )


def assert_learned_as_the_release_did(name, policy):
    expected = vibe_rl.load_policy(EXPECTED / f"{name}_resumed.safetensors")
    assert_close(cases.weights(policy), cases.weights(expected))


@pytest.mark.parametrize("name", RUNS | POLICIES | MODELS)
def test_a_policy_acts_alike(name):
    expected = recorded(name)
    given = expected.pop("obs"), expected.pop("masks", None)
    assert_close(cases.play(cases.load_policy(name), *given), expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_alike(name):
    model, expected = (
        getattr(vibe_rl.sb3, MODELS[name][0]).load(cases.path_of(name)),
        recorded(name),
    )
    actions = np.stack([model.predict(obs, deterministic=True)[0] for obs in expected.pop("obs")])
    assert_close({"actions": actions}, expected)
    assert model.num_timesteps == STEPS


def test_a_policy_remembers_that_it_had_masks(caplog):
    cases.load_policy("masks")(0)
    assert "trained with action masks" in caplog.text


@pytest.mark.parametrize("name", resumable(RUNS))
def test_a_run_resumes_to_the_same_weights(name, capsys):
    run = shutil.copytree(RELEASE / name, name)
    before = read_metrics(run)
    policy = cases.resume(run)
    assert f"Resuming at step {STEPS}" in capsys.readouterr().err
    rows = read_metrics(run)
    assert rows[: len(before)] == before and rows[-1]["step"] == RESUMED_STEPS
    assert_learned_as_the_release_did(name, policy)


@pytest.mark.parametrize("name", resumable(MODELS))
def test_a_model_learns_on_to_the_same_weights(name):
    model = cases.load_model(name)
    policy = cases.learn_on(model)
    assert model.num_timesteps == RESUMED_STEPS
    assert_learned_as_the_release_did(name, policy)

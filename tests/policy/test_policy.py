import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.spaces import Box, Discrete

import vibe_rl
from puzzles import Guess, GymPuzzle
from runs import train
from toys import ALGORITHMS, GymToy, JaxToy, Toy, small
from vibe_rl.errors import UsageError


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    env = JaxToy(Toy(actions=Discrete(3, start=10)))
    return train(env, small("ppo"), tmp_path_factory.mktemp("policy") / "run")


@pytest.mark.slow
def test_a_new_process_gives_the_same_actions_for_observations_near_1000():
    obs, wanted = np.linspace(998, 1004, 50).reshape(-1, 1), {}
    for algorithm in ALGORITHMS:
        actions = Discrete(5) if algorithm == "dqn" else Box(-3.0, 7.0, (2,))
        env = GymToy(Toy(offset=1000.0, actions=actions))
        policy = train(env, small(algorithm, normalize_obs=True), algorithm).policy
        assert policy._weights.normalizer.mean == pytest.approx(1001)
        wanted[algorithm] = policy(obs).tolist()
    program = (
        "import json, vibe_rl\n"
        f"obs, names = {obs.tolist()}, {ALGORITHMS}\n"
        "print(json.dumps({name: vibe_rl.load_policy(name)(obs).tolist() for name in names}))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == wanted
    assert len(np.unique(wanted["ppo"])) > 50


def test_one_observation_gives_an_int_and_a_batch_an_array(result):
    result.policy.save("copy.safetensors")
    for source in (result.run_dir, str(result.run_dir.policy_path), "copy.safetensors"):
        policy = vibe_rl.load_policy(source)
        assert type(policy([1.0])) is int
        assert policy([1.0]) in policy.action_space
        assert policy([[1.0], [-1.0]]).tolist() == [result.policy([1]), result.policy([-1])]


@pytest.mark.parametrize(
    ("obs", "message"), [([1, 2], r"shape \(2,\)"), ("text", "member of"), ([np.nan], "NaN")]
)
def test_a_wrong_observation_is_refused(result, obs, message):
    with pytest.raises(UsageError, match=message):
        result.policy(obs)


def test_files_that_are_not_whole_policies_are_refused(result):
    source = result.run_dir.policy_path
    tensors = safetensors.numpy.load_file(source)
    with safetensors.safe_open(source, "numpy") as file:
        header = file.metadata()
    bias = "network.actor.layers.0.bias"
    for data, message in [
        (b"", "damaged"),
        (source.read_bytes()[:-4], "damaged"),
        (safetensors.numpy.save(tensors), "did not write it"),
        (safetensors.numpy.save(tensors, header | {"format_version": "2"}), "Upgrade vibe-rl"),
        (safetensors.numpy.save(tensors, header | {"vibe_rl": "{}"}), "lacks 'algorithm'"),
        (safetensors.numpy.save(tensors, header | {"vibe_rl": "[" * 10**5}), "Cannot read"),
        (
            safetensors.numpy.save(tensors | {bias: np.zeros(3, "f")}, header),
            rf"{bias} is float32\[3",
        ),
        (safetensors.numpy.save({bias: tensors[bias]}, header), "is missing"),
    ]:
        Path("bad").write_bytes(data)
        with pytest.raises(UsageError, match=message):
            vibe_rl.load_policy("bad")
    for path, message in [("absent", "no run or policy file"), (".", "not a run directory")]:
        with pytest.raises(UsageError, match=message):
            vibe_rl.load_policy(path)


def test_a_mask_applies_although_training_had_none(result):
    policy, masks = result.policy, np.eye(3, dtype=int)
    assert [policy([1.0], action_mask=mask) for mask in masks] == [10, 11, 12]
    assert policy(np.ones((3, 1)), action_mask=masks).tolist() == [10, 11, 12]
    assert policy(np.ones((3, 1)), action_mask=[0, 0, 1]).tolist() == [12] * 3
    assert policy([1.0], action_mask=[0, 0, 0]) == policy([1.0])
    assert jax.jit(jax.vmap(policy))(np.ones((3, 1)), masks).tolist() == [10, 11, 12]
    with pytest.raises(UsageError, match="has 2 flags"):
        policy([1.0], action_mask=[0, 1])


def test_memory_is_carried_for_one_nested_observation_or_a_batch(caplog):
    env = GymPuzzle(Guess("image in a dict"))
    algo = small("a2c", recurrent=True, memory_size=5, cnn_channels=(2,), cnn_features=4)
    policy = train(env, algo, total_timesteps=16).policy
    env.observation_space.seed(0)
    one, two = (env.observation_space.sample() for _ in range(2))
    batch = {key: np.stack([one[key], two[key]]) for key in one}
    memories = policy.step(batch, policy.step(batch)[1])[1]
    action, memory = policy.step(two, policy.step(two)[1])
    assert (type(action), memories.shape) == (int, (2, 5))
    np.testing.assert_allclose(memories[1], memory, atol=1e-6)
    assert not np.allclose(memory, policy.step(two)[1])

    assert policy(one) == policy(one) == policy.step(one)[0]
    assert caplog.text.count("policy.step(obs, memory)") == 1
    for obs, memory, message in [
        (one, memories, r"memory has shape \(2, 5\)"),
        ({"speed": one["speed"]}, None, "lacks 'view'"),
        (one | {"view": batch["view"]}, None, "key 'view' in the shape"),
        (one | {"view": one["view"] / 255}, None, "key 'view' as a member of"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.step(obs, memory)

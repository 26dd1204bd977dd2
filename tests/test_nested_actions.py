"""Dict and Tuple actions, from the spaces to an export."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import vibe_rl
from doses import DOSE, Dose, DoseWithInfo, JaxDose, shown
from runs import leaf_bytes, train
from toys import small
from vibe_rl import sb3
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy
from vibe_rl.nn import Gaussian, Hybrid, MultiCategorical
from vibe_rl.sb3.common.env_util import make_vec_env
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.spaces.actions import blank_action, check_action_space
from vibe_rl.spaces.masks import as_mask, choices
from vibe_rl.spaces.nested_actions import decoder_for, flat_space, member

LEARNS = {"n_steps": 32, "num_envs": 4, "hidden_sizes": (16,), "lr": 1e-2, "n_epochs": 4}


class Accepts(gymnasium.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        return np.zeros(1, np.float32), 0.0, True, False, {}


PARTS = [Discrete(3, start=-1), MultiDiscrete([[2, 3]], start=[[4, 0]]), MultiBinary(2)]
PARTS += [Box(-2, 6, (2, 1)), Box(0, 1, ()), Box(-3, 3, (2,), np.int64), Box(0, np.inf, (1,))]
SPACES = st.recursive(
    st.sampled_from(PARTS),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
).map(lambda space: Tuple([space]))


@given(SPACES, st.integers(0, 2**31))
def test_a_member_survives_the_agents_scale(space, seed):
    space.seed(seed)
    action, decoder = space.sample(), decoder_for(space)
    flat = decoder.encode(jax.tree.map(lambda x: np.asarray(x)[None], action))
    like = blank_action(flat_space(space))
    assert (flat.shape[1:], flat.dtype) == (like.shape, like.dtype)
    back = member(decoder(flat), 0)
    assert back in space
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), back, action)
    assert choices(flat_space(space)) == choices(space)


def test_a_mask_is_nested_like_its_action():
    space = Dict(z=Tuple([Box(0, 1), Discrete(2)]), a=Discrete(3), m=MultiBinary(1))
    for mask in ({"z": (None, [0, 1]), "a": [1, 0, 0]}, {"a": [1, 0, 0], "z": ((), [0, 1])}):
        assert as_mask(mask, space).tolist() == [1, 0, 0, 1, 1, 0, 1]
    assert as_mask([1, 0, 0, 1, 1, 0, 1], space).tolist() == [1, 0, 0, 1, 1, 0, 1]
    faults = {"the key 'b'": {"b": [1]}, "has 2 flags": {"a": [1, 0]}}
    for message, mask in (faults | {"is a Box": {"z": ([1], [0, 1])}}).items():
        with pytest.raises(UsageError, match=message):
            as_mask(mask, space)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Tuple([]), "is empty"),
        (Dict({1: Discrete(2)}), "must be text"),
        (Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))}), "same dotted name"),
        (Tuple([Discrete(2)] * 1025), "the most is 1,024"),
    ],
)
def test_some_nestings_are_refused(space, message):
    with pytest.raises(UsageError, match=message):
        check_action_space(space)


def test_the_hybrid_distribution_by_hand():
    logits = jnp.log(jnp.array([[0.2, 0.8, 0.5, 0.3, 0.2]]))
    amounts = Gaussian(jnp.array([[1.0]]), jnp.log(jnp.array([[2.0]])))
    both = Hybrid(MultiCategorical(logits, (2, 3)), amounts)
    normal = stats.norm(1, 2)
    assert both.mode().tolist() == [[1, 0, 1]]
    assert both.from_noise(jnp.array([[9.0, 0, 0, 0, 9, -1]]))[0] == pytest.approx([0, 2, -1])
    expected = np.log(0.2 * 0.3) + normal.logpdf(0.5)
    assert both.log_prob(jnp.array([[0, 1, 0.5]]))[0] == pytest.approx(expected)
    entropy = stats.entropy([0.2, 0.8]) + stats.entropy([0.5, 0.3, 0.2]) + normal.entropy()
    assert both.entropy()[0] == pytest.approx(entropy)


@pytest.mark.parametrize("env", [Dose, pytest.param(JaxDose(), marks=pytest.mark.slow)])
def test_ppo_learns_a_masked_choice_and_an_amount_and_the_policy_travels(env):
    algo = small("ppo", **LEARNS, lr_schedule="linear")
    result = train(env, algo, total_timesteps=5120, eval_episodes=12)
    assert result.evaluation.mean_return > 0.9
    policy, obs = vibe_rl.load_policy("run"), shown(1, np)
    action = policy(obs)
    assert action in DOSE and action["kind"] == 2 and abs(action["amount"][0] - 5) < 0.5
    assert jax.jit(policy)(obs)["amount"] == pytest.approx(action["amount"])
    assert policy(obs, {"kind": [1, 0, 0]})["kind"] == 1
    assert policy.probabilities(obs)[2] == 0
    assert policy.log_prob(obs, action | {"kind": 3}) == -np.inf
    with pytest.raises(UsageError, match="action lacks 'amount'"):
        policy.log_prob(obs, {"kind": 1})

    batch = jax.tree.map(lambda *x: np.stack(x), *(shown(clue, np) for clue in range(3)))
    assert policy(batch)["kind"].tolist() == [1, 2, 3]
    assert policy(batch, {"kind": [1, 0, 0]})["kind"].tolist() == [1, 1, 1]
    export_policy(policy, "policy.onnx", stochastic=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    inputs = {"clue": batch["clue"].astype(int), "action_mask.kind": batch["action_mask"]["kind"]}
    names = ["action.kind", "action.amount", "logits", "mean", "log_std"]
    kind, amount, logits, mean, log_std = session.run(names, inputs)
    assert kind.tolist() == [1, 2, 3] and amount == pytest.approx(policy(batch)["amount"], 1e-4)
    expected = jax.nn.log_softmax(logits)[1, 1] + stats.norm(mean, np.exp(log_std)).logpdf(6)[1, 0]
    assert policy.log_prob(obs, {"kind": 2, "amount": [6]}) == pytest.approx(float(expected), 1e-3)
    with pytest.raises(UsageError, match="Use the format onnx"):
        export_policy(policy, "policy.pt")


@pytest.mark.slow
def test_a_resume_is_exact_and_other_units_keep_the_actions():
    algo = small("a2c", n_steps=8)
    whole = train(JaxDose(), algo, "whole")
    train(JaxDose(), algo, "parts", total_timesteps=32)
    parts = train(JaxDose(), algo, "parts", resume=True)
    assert leaf_bytes(parts.policy._weights) == leaf_bytes(whole.policy._weights)
    frozen = small("a2c", n_steps=8, rescale_actions=False, lr=0.0)
    same, obs = train(JaxDose(), frozen, init_from="whole").policy, shown(0, np)
    assert same(obs)["amount"] == pytest.approx(whole.policy(obs)["amount"], 1e-5)
    assert same.probabilities(obs) == pytest.approx(whole.policy.probabilities(obs))


@pytest.mark.parametrize(
    "mode", [*gymnasium.vector.AutoresetMode, pytest.param("workers", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("kind", [Dose, DoseWithInfo])
def test_vectors_and_workers_get_members_and_give_masks(kind, mode):
    algo, fields = small("ppo", n_steps=16, num_envs=2), {}
    if mode == "workers":
        env, fields = kind, {"subprocess_envs": True, "frame_stack": 2}
    else:
        env = gymnasium.vector.SyncVectorEnv([kind] * 2, autoreset_mode=mode)
    assert np.isfinite(train(env, algo, **fields).evaluation.mean_return)


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        ("dqn", Dict(only=Discrete(3, start=2))),
        ("sac", Dict(a=Box(0, 1, (2,)), b=Tuple([Box(-3, 3, (1,), np.int64)]))),
        pytest.param("ppo", Tuple([Discrete(2), MultiBinary(2)]), marks=pytest.mark.slow),
    ],
)
def test_each_algorithm_takes_what_it_can(algorithm, space):
    policy = train(lambda: Accepts(space), small(algorithm)).policy
    assert policy(np.zeros(1), deterministic=False) in space
    export_policy(policy, "policy.onnx", stochastic=True)  # It checks the result.
    if algorithm != "ppo":
        with pytest.raises(UsageError, match=r"action space is Dict.* Use ppo or a2c"):
            train(Dose, small(algorithm), "other")


@pytest.mark.slow
def test_check_records_and_cloning(registry, capsys):
    gymnasium.register("NestedDose-v0", DoseWithInfo)
    vibe_rl.env.register("JaxDose-v0", JaxDose)
    assert not main(["check", "NestedDose-v0"]) and not main(["check", "JaxDose-v0"])
    algo = small("ppo", **LEARNS, lr_schedule="linear")
    train("JaxDose-v0", algo, total_timesteps=5120)
    capsys.readouterr()
    assert not main(["eval", "run", "--episodes", "60", "--record", "data.npz", "--json"])
    teacher = json.loads(capsys.readouterr().out)["mean_return"]
    cloning = small("bc", batch_size=16, hidden_sizes=(16,), lr=1e-2, lr_schedule="linear")
    fields = {"dataset": "data.npz", "total_timesteps": 4800, "eval_episodes": 60}
    clone = train("JaxDose-v0", cloning, "clone", **fields)
    assert clone.evaluation.mean_return > teacher - 0.05

    data = dict(np.load("data.npz"))
    del data["action_masks"]  # The observation has them too.
    data["actions.kind"][7] = (data["observations.clue"][7] + 1) % 3 + 1
    np.savez("data.npz", **data)
    with pytest.raises(UsageError, match=r"actions\.kind holds . in row 7, which its mask forbids"):
        train("JaxDose-v0", cloning, "other", **fields)


def test_a_stable_baselines3_script():
    envs = make_vec_env(Dose, 2)
    model = sb3.PPO("MultiInputPolicy", envs, n_steps=16, batch_size=16, seed=0).learn(64)
    model.save("model")
    model = sb3.PPO.load("model")
    assert model.predict(shown(0, np))[0] in DOSE
    actions, _ = model.predict(envs.reset())
    assert len(actions) == 2 and np.isfinite(envs.step(actions)[1]).all()
    assert np.isfinite(evaluate_policy(model, envs, 4)[0])


def test_evaluate_takes_a_function_that_gives_members():
    def act(_, obs):
        return {"kind": obs["clue"] + 1, "amount": (2.0 + 3 * obs["clue"])[None]}

    for env in (Dose, JaxDose()):
        assert vibe_rl.runner.evaluate(act, None, env, rng=jax.random.key(0)).mean_return == 1

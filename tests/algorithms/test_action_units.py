"""Box actions in the space's own units, from training to export."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import vibe_rl
from policies import random_policy
from runs import runner
from toys import GymToy, JaxToy, Toy, small
from vibe_rl import sb3
from vibe_rl.algorithms import A2C, Task
from vibe_rl.algorithms.base import state_shapes
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy
from vibe_rl.export.torch_file import state_dict
from vibe_rl.nn import Sequential
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.runner.plan import planned
from vibe_rl.runner.space_checks import explain_reading
from vibe_rl.runner.warm_start import initial_arrays, with_arrays
from vibe_rl.sb3.common.env_util import make_vec_env
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.spaces.actions import ActionDecoder

WIDE = Box(np.float32([-100, -50]), np.float32([100, 350]))
SEEN = Box(-1, 1, (3,))
OBS = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)


class Aim(gymnasium.Env):
    """One step, which costs the squared distance from the observation."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-500, 500, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        return self.goal, -float((action[0] - self.goal[0]) ** 2), True, False, {}


class PaysItsAction(JaxToy):
    def step(self, key, state, action, params):
        obs, state, _, *rest = super().step(key, state, action, params)
        return obs, state, action[1], *rest


def means(policy):
    """The actor's outputs for OBS, worked out by hand."""
    *hidden, last = parts_of(policy).weights.network.actor.layers
    x = OBS
    for layer in hidden:
        x = np.tanh(x @ layer.weight + layer.bias)
    return x @ last.weight + last.bias


def test_without_rescaling_actions_are_only_clipped_and_rounded():
    assert ActionDecoder(WIDE, rescale=False)(np.array([[0.5, -70]])).tolist() == [[0.5, -50]]
    whole = ActionDecoder(Box(0, 90, (3,), int), rescale=False)
    assert whole(np.array([[-3, 7.4, 95]])).tolist() == [[0, 7, 90]]


def test_a_policy_its_file_and_its_exports_use_the_spaces_units():
    onnxruntime = pytest.importorskip("onnxruntime")
    random_policy("ppo", SEEN, WIDE, rescale_actions=False).save("policy.safetensors")
    policy = vibe_rl.load_policy("policy.safetensors")
    mean, log_std = means(policy), parts_of(policy).weights.network.log_std
    np.testing.assert_allclose(policy(OBS), mean, atol=1e-5)
    density = -0.5 * np.exp(-2 * log_std) - log_std - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(policy.log_prob(OBS, mean + 1), density.sum(), atol=1e-4)

    export_policy(policy, "policy.onnx", stochastic=True)
    found = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": OBS})
    np.testing.assert_allclose(found, [mean, mean, np.tile(log_std, (5, 1))], atol=1e-5)
    state = state_dict(policy)
    assert (state["action_scale"].tolist(), state["action_offset"].tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize("kind", [sb3.PPO, sb3.A2C])
def test_a_new_model_explores_with_a_deviation_of_one(kind):
    model = kind("MlpPolicy", GymToy(Toy(actions=WIDE)), policy_kwargs={"net_arch": []}, seed=0)
    actions, _ = model.predict(np.zeros((4000, 1)))
    np.testing.assert_allclose([actions.mean(0), actions.std(0)], [[0, 0], [1, 1]], atol=0.06)


@pytest.mark.slow
def test_a_model_learns_within_formal_bounds(caplog):
    model = sb3.PPO("MlpPolicy", make_vec_env(Aim, 8), n_steps=64, seed=0).learn(4096)
    assert evaluate_policy(model, make_vec_env(Aim, 8), 64)[0] > -0.05  # Doing nothing gives -1/3.
    assert not caplog.messages


@pytest.mark.slow
def test_compiled_training_and_evaluation_use_the_spaces_units():
    algo = small("a2c", rescale_actions=False, log_std_init=-10, lr=0)
    config = vibe_rl.configs.TrainConfig("", algo, runner())
    result = vibe_rl.train(config, env=PaysItsAction(Toy(actions=WIDE)))
    returns = [row["episode_return"] for row in result.metrics if "episode_return" in row]
    # Rescaled, each of the three actions would be near the centre, 150.
    assert returns and np.abs([*returns, result.evaluation.mean_return]).max() < 1


@pytest.mark.parametrize("rescaled", [True, False])
def test_a_warm_start_in_the_other_units_acts_and_samples_as_its_source(rescaled):
    source = random_policy("a2c", SEEN, WIDE, rescale_actions=rescaled)
    agent = A2C(small("a2c", rescale_actions=not rescaled), Task(SEEN, WIDE))
    shapes = state_shapes(agent)
    blank = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
    policy = Policy(
        agent, with_arrays(blank, initial_arrays(agent, shapes, source)[0])[0], Origin()
    )
    for options in ({}, {"deterministic": False, "key": jax.random.key(0)}):
        np.testing.assert_allclose(policy(OBS, **options), source(OBS, **options), atol=1e-3)


def test_an_actor_that_cannot_be_converted_is_refused():
    class Own(A2C):
        def make_network(self, key):
            network = super().make_network(key)
            return network._replace(actor=Sequential(network.actor, jax.nn.tanh))

    old, new = (Own(small("a2c", rescale_actions=x), Task(SEEN, WIDE)) for x in (True, False))
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state_shapes(old).policy)
    with pytest.raises(UsageError, match=r"--algo\.rescale_actions true"):
        initial_arrays(new, state_shapes(new), Policy(old, weights, Origin()))


def test_bounds_that_look_formal_get_a_hint(caplog):
    with planned(JaxToy(Toy(actions=WIDE)), small("ppo"), runner()):
        assert "±200" in caplog.text and "--algo.rescale_actions false" in caplog.text
    explain_reading(parts_of(random_policy("sac", SEEN, WIDE)).agent)
    assert "narrow the bounds" in caplog.messages[-1]
    caplog.clear()
    for space, rescale in [(WIDE, False), (Box(-3, 3), True), (Box(-np.inf, np.inf), True)]:
        explain_reading(A2C(small("a2c", rescale_actions=rescale), Task(SEEN, space)))
    assert not caplog.messages

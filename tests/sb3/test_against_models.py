"""The models beside those of the installed Stable-Baselines3, on the same weights and data."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import vibe_rl
from vibe_rl import sb3
from vibe_rl.algorithms.common.continuous import ContinuousAgent
from vibe_rl.algorithms.replay.ring import RingReplay
from vibe_rl.errors import UsageError
from vibe_rl.policy.policy import parts_of
from vibe_rl.sb3.common.envs import BitFlippingEnv

torch = pytest.importorskip("torch")
real = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")

from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike  # noqa: E402

VECTOR, AMOUNTS, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 3, (2,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (38, 41, 3), np.uint8)
MIXED = spaces.Dict(
    [("z", VECTOR), ("eye", IMAGE), ("mode", CHOICE), ("ram", spaces.Box(0, 255, (2,), np.uint8))]
)
slow = pytest.mark.slow


class Scripted(gymnasium.Env):
    """No action changes what comes. Episodes terminate and are cut short in turn."""

    def __init__(self, observations=VECTOR, actions=CHOICE):
        self.observation_space, self.action_space = observations, actions
        self.episodes = self.age = 0

    def see(self):
        self.observation_space.seed(10 * self.episodes + self.age)
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        self.episodes, self.age = self.episodes + self.age // 5, 0
        return self.see(), {}

    def step(self, action):
        self.age += 1
        ended, odd = self.age == 5, self.episodes % 2 == 1
        return self.see(), np.sin(self.age + self.episodes), ended and odd, ended and not odd, {}


def theirs(name):
    return getattr(real, name, None) or getattr(contrib, name)


def twins(name, policy, env, **arguments):
    """Ours has the weights of theirs, but for their zeros, which would hide a misplaced bias."""
    own = getattr(sb3, name)(policy, env(), seed=0, **arguments)
    other = theirs(name)(policy, env(), seed=0, **copy.deepcopy(arguments))
    with torch.no_grad():
        for weight in other.policy.parameters():
            weight += 0.05 * torch.randn_like(weight)
    own.set_parameters(other.get_parameters())
    return own, other


def assert_same_change(own, other, before, tolerance=0.01):
    found, expected = own.get_parameters()["policy"], other.policy.state_dict()
    assert found.keys() == expected.keys()
    moved = 0
    for name, start in before.items():
        change = (expected[name] - start).numpy()
        error = np.linalg.norm(found[name] - expected[name].numpy())
        assert error <= tolerance * np.linalg.norm(change) + 1e-6, name
        moved += change.any()
    assert moved >= len(before) // 2


def weights(model):
    return {name: x.clone() for name, x in model.policy.state_dict().items()}


def lstm(**options):
    return {"policy_kwargs": {"lstm_hidden_size": 6, "net_arch": [5], **options}}


def optimizer(kind, **options):
    return {"policy_kwargs": {"optimizer_class": kind, "optimizer_kwargs": options}}


UNEVEN = {"net_arch": {"pi": [7], "vf": []}, "activation_fn": torch.nn.GELU}
ADAM = optimizer(torch.optim.Adam, betas=(0.6, 0.9), weight_decay=0.1, eps=1e-3)
SDE = {"use_sde": True, "policy_kwargs": {"use_expln": True, "activation_fn": torch.nn.ELU}}


@pytest.mark.parametrize(
    ("name", "actions", "arguments"),
    [
        ("PPO", AMOUNTS, {"clip_range_vf": 0.01, "clip_range": 0.01, "policy_kwargs": UNEVEN}),
        ("A2C", CHOICE, {"gae_lambda": 0.9}),
        ("RecurrentPPO", CHOICE, lstm(n_lstm_layers=2)),
        pytest.param("PPO", spaces.MultiDiscrete([2, 3]), ADAM, marks=slow),
        pytest.param("PPO", AMOUNTS, SDE, marks=slow),
        pytest.param("PPO", CHOICE, optimizer(torch.optim.SGD, momentum=0.8), marks=slow),
        pytest.param("PPO", CHOICE, optimizer(torch.optim.AdamW), marks=slow),
        pytest.param(
            "PPO", CHOICE, optimizer(torch.optim.RMSprop, alpha=0.9, momentum=0.5), marks=slow
        ),
        pytest.param("A2C", AMOUNTS, optimizer(RMSpropTFLike, eps=0.1), marks=slow),
        pytest.param("RecurrentPPO", AMOUNTS, lstm(enable_critic_lstm=False), marks=slow),
        pytest.param(
            "RecurrentPPO", CHOICE, lstm(enable_critic_lstm=False, shared_lstm=True), marks=slow
        ),
    ],
)
def test_one_update_from_a_rollout(name, actions, arguments, monkeypatch):
    arguments = {"n_steps": 12, "ent_coef": 0.1, "learning_rate": 0.01, **arguments}
    arguments |= {} if name == "A2C" else {"batch_size": 12, "n_epochs": 3}
    policy = "MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy"
    own, other = twins(name, policy, lambda: Scripted(actions=actions), **arguments)
    before, played = weights(other), {}

    class Keep(real.common.callbacks.ConvertCallback):
        def _on_rollout_end(self):
            played.update({k: np.copy(x) for k, x in vars(self.model.rollout_buffer).items()})

    class TakeTheirActions(sb3.BaseCallback):
        def _on_rollout_end(self):
            buffer = self.locals["rollout_buffer"]
            for field in ("observations", "episode_starts", "values", "advantages", "returns"):
                np.testing.assert_allclose(getattr(buffer, field), played[field], atol=1e-5)
            buffer.actions, buffer.log_probs = played["actions"], played["log_probs"]

    with monkeypatch.context() as patch:  # They cut a sequence at a random step.
        patch.setattr(np.random, "randint", lambda high: 0)
        other.learn(12, Keep(None))
    own.learn(12, TakeTheirActions())
    assert_same_change(own, other, before)
    assert own.logger.name_to_value.keys() == other.logger.name_to_value.keys()


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("DQN", {"tau": 0.3, "target_update_interval": 1, "train_freq": 2}, {}),
        ("SAC", {"tau": 0.1}, {"n_critics": 3, "activation_fn": torch.nn.LeakyReLU}),
        ("TD3", {"tau": 0.1}, {}),
        pytest.param(
            "QRDQN", {"target_update_interval": 2, "train_freq": 1}, {"n_quantiles": 4}, marks=slow
        ),
        pytest.param("DDPG", {"tau": 0.1}, {}, marks=slow),
        pytest.param("SAC", {"tau": 0.1, "use_sde": True}, {"log_std_init": -9}, marks=slow),
        pytest.param("TQC", {"tau": 0.1}, {"n_quantiles": 5}, marks=slow),
        pytest.param("CrossQ", {"policy_delay": 2}, {}, marks=slow),
    ],
)
def test_updates_from_one_batch(name, arguments, options, monkeypatch):
    """Each side draws the first 256 steps of replay, and a constant in place of normal noise."""
    size, noise = 256, 0.0 if "use_sde" in arguments else 0.3
    monkeypatch.setattr(RingReplay, "draw", lambda self, key, count: np.arange(count))
    constant = lambda self, key, *shape: np.full((*shape, 2), noise, np.float32)  # noqa: E731
    monkeypatch.setattr(ContinuousAgent, "normal", constant)
    monkeypatch.setattr(
        torch.distributions.Normal,
        "rsample",
        lambda x, n=(): (x.loc + noise * x.scale).expand(*n, *x.loc.shape),
    )
    actions = CHOICE if "DQN" in name else AMOUNTS
    # No other test has these widths, so none shares a program that was traced under the patches.
    layers = [11, 13] if "DQN" in name else {"pi": [11], "qf": [13, 7]}
    arguments |= {"learning_starts": 0, "batch_size": size, "buffer_size": 300}
    arguments |= {"learning_rate": 0.003, "policy_kwargs": {"net_arch": layers, **options}}
    own, other = twins(name, "MlpPolicy", lambda: Scripted(actions=actions), **arguments)
    monkeypatch.setattr(torch.Tensor, "normal_", lambda x, mean, std: x.fill_(noise * std))
    rng = np.random.default_rng(0)
    for step in range(size):
        obs, after = rng.uniform(-1, 1, (2, 1, 3))
        action = rng.integers(3, size=1) if "DQN" in name else rng.uniform(-1, 1, (1, 2))
        rest = (
            rng.normal(size=1),
            np.array([step % 3 == 0]),
            [{"TimeLimit.truncated": step % 6 == 0}],
        )
        for model in (own, other):
            model.replay_buffer.add(obs, after, action, *rest)
    other.replay_buffer.sample = lambda n, env: other.replay_buffer._get_samples(np.arange(n))
    before = weights(other)
    for model in (own, other):
        model.learn(4, log_interval=None)
    # Their batch norm divides by the sample variance.
    assert_same_change(own, other, before, 0.05 if name == "CrossQ" else 0.01)
    logged = own.logger.name_to_value
    assert logged.keys() - {"train/std"} == other.logger.name_to_value.keys()
    assert own._n_updates == other._n_updates


@pytest.mark.parametrize(
    ("name", "policy", "observations", "actions", "options"),
    [
        ("PPO", "MultiInputPolicy", MIXED, AMOUNTS, UNEVEN),
        ("DQN", "CnnPolicy", IMAGE, CHOICE, {}),
        ("SAC", "MlpPolicy", VECTOR, AMOUNTS, {"net_arch": [8]}),
        ("TD3", "MlpPolicy", VECTOR, AMOUNTS, {"net_arch": [8]}),
        pytest.param(
            "PPO", "CnnPolicy", spaces.Box(0, 255, (2, 150, 140), np.uint8), CHOICE, {}, marks=slow
        ),
        pytest.param("A2C", "MlpPolicy", IMAGE, spaces.MultiBinary(4), {}, marks=slow),
        pytest.param("QRDQN", "MultiInputPolicy", MIXED, CHOICE, {"n_quantiles": 4}, marks=slow),
        pytest.param("DDPG", "MultiInputPolicy", MIXED, AMOUNTS, {"net_arch": [8]}, marks=slow),
        pytest.param("TQC", "CnnPolicy", IMAGE, AMOUNTS, {"net_arch": [8]}, marks=slow),
        pytest.param("CrossQ", "MlpPolicy", VECTOR, AMOUNTS, {"net_arch": [8]}, marks=slow),
        pytest.param(
            "RecurrentPPO", "MlpLstmPolicy", VECTOR, AMOUNTS, {"lstm_hidden_size": 5}, marks=slow
        ),
    ],
)
def test_their_zip_loads_and_acts_alike(name, policy, observations, actions, options, monkeypatch):
    env = Scripted(observations, actions)
    replays = {"buffer_size": 50, "learning_starts": 4, "batch_size": 4}
    arguments = {"n_steps": 8} if name.endswith(("PPO", "A2C")) else replays
    arguments |= {"batch_size": 8} if name.endswith("PPO") else {}
    other = theirs(name)(policy, env, gamma=0.9, policy_kwargs=dict(options), seed=0, **arguments)
    other.learn(16).save("theirs")
    monkeypatch.setattr("cloudpickle.loads", None)
    own = getattr(sb3, name).load("theirs", env)
    assert (own.gamma, own.num_timesteps) == (0.9, 16)
    own.save("ours")
    again = getattr(sb3, name).load("ours")
    states = [None] * 3
    for step in range(30):
        observations.seed(step)
        obs, start = observations.sample(), np.array([step % 7 == 0])
        pairs = zip((other, own, again), states, strict=True)
        found, states = zip(
            *(x.predict(obs, state, start, True) for x, state in pairs), strict=True
        )
        np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-4)
        if states[0] is not None:
            np.testing.assert_allclose(states[1], states[0], atol=1e-5)
    for key, expected in other.policy.state_dict().items():
        np.testing.assert_allclose(again.get_parameters()["policy"][key], expected, atol=1e-6)
    if name == "DQN":
        batch = own.policy.obs_to_tensor(obs)[0]
        expected = other.q_net(other.policy.obs_to_tensor(obs)[0]).detach()
        np.testing.assert_allclose(own.q_net(batch).detach().cpu().numpy(), expected, atol=1e-5)
        assert own.exploration_rate == pytest.approx(other.exploration_rate)


@pytest.mark.parametrize("actions", [CHOICE, AMOUNTS, spaces.MultiBinary(2)])
def test_the_methods_of_a_policy(actions):
    own, other = twins("PPO", "MlpPolicy", lambda: Scripted(actions=actions))
    obs, taken = (np.array([x.sample() for _ in range(4)]) for x in (VECTOR, actions))

    def results(policy):
        batch, vectorized = policy.obs_to_tensor(obs)
        found = policy.get_distribution(batch)
        chances = found.distribution.stddev if actions is AMOUNTS else found.distribution.probs
        given = torch.as_tensor(taken).float()
        tensors = *policy.evaluate_actions(batch, given), policy.predict_values(batch), chances
        return [vectorized, *(x.detach().cpu().numpy() for x in (*tensors, found.mode()))]

    for found, expected in zip(results(own.policy), results(other.policy), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=False)
        assert np.shape(found) == np.shape(expected)


def test_critics_and_actors_can_be_called():
    options = {"net_arch": [8]}
    own, other = twins(
        "TD3",
        "MlpPolicy",
        lambda: Scripted(actions=AMOUNTS),
        buffer_size=300,
        policy_kwargs=options,
    )
    obs, action = torch.rand(4, 3), torch.rand(4, 2)
    with torch.no_grad():
        for name in ("actor", "actor_target"):
            np.testing.assert_allclose(
                getattr(own, name)(obs), getattr(other, name)(obs), atol=1e-5
            )
        for name in ("critic", "critic_target"):
            found, expected = (getattr(model, name)(obs, action) for model in (own, other))
            np.testing.assert_allclose(found, torch.stack(expected), atol=1e-5)


def test_a_run_starts_from_their_zip():
    schedule = real.common.utils.LinearSchedule(1e-9, 0.0, 1.0)
    options = {"net_arch": {"pi": [6], "vf": [5]}, "activation_fn": torch.nn.ELU}
    other = real.PPO("MlpPolicy", "Pendulum-v1", schedule, 16, 16, policy_kwargs=options)
    torch.nn.init.normal_(other.policy.action_net.weight)
    other.save("theirs")
    settings = {"runner.total_timesteps": 16, "runner.eval_every": 0, "runner.plot": False}
    result = vibe_rl.train("ppo", env="Pendulum-v1", overrides=settings, init_from="theirs.zip")
    algo = parts_of(result.policy).agent.config
    assert (algo.activation, algo.lr, algo.lr_schedule, algo.n_steps) == ("elu", 1e-9, "linear", 16)
    obs = np.random.default_rng(0).uniform(-1, 1, (9, 3))
    np.testing.assert_allclose(
        result.policy(obs), other.predict(obs, None, None, True)[0], atol=1e-4
    )


def test_their_plain_settings_are_read(caplog):
    strategy = {"goal_selection_strategy": real.her.GoalSelectionStrategy.FINAL}
    flipping = BitFlippingEnv(3)
    for name, env, arguments in [
        ("DQN", Scripted(), {"train_freq": (300, "step"), "n_steps": 3, "buffer_size": 900}),
        ("DQN", Scripted(), {"train_freq": (2, "episode"), "buffer_size": 20}),
        (
            "DQN",
            flipping,
            {"replay_buffer_class": real.HerReplayBuffer, "replay_buffer_kwargs": strategy},
        ),
        ("MaskablePPO", Scripted(), {"policy_kwargs": {"net_arch": [np.int64(3)]}}),
    ]:
        policy = "MultiInputPolicy" if env is flipping else "MlpPolicy"
        theirs(name)(policy, env, **arguments).save("theirs")
        own = getattr(sb3, name).load("theirs", env)
        for key in arguments.keys() - {"replay_buffer_class", "replay_buffer_kwargs"}:
            assert getattr(own, key) == arguments[key]
    assert not caplog.messages


def test_what_cannot_be_loaded_is_explained():
    real.A2C("MlpPolicy", Scripted()).save("theirs")
    for load, message in [
        (lambda: sb3.A2C.load("theirs"), r"A2C.load\(path, env\)"),
        (lambda: sb3.DQN.load("theirs", Scripted()), "holds a a2c model"),
        (lambda: sb3.A2C.load("theirs", Scripted(AMOUNTS)), r"shape \(64, 3\) there"),
        (lambda: vibe_rl.load_policy("theirs.zip"), "Load it with vibe_rl.sb3"),
    ]:
        with pytest.raises(UsageError, match=message):
            load()


@pytest.mark.parametrize("observations", [VECTOR, spaces.Dict(a=VECTOR, b=AMOUNTS)])
def test_vec_normalize_gathers_their_statistics(observations):
    both = [
        package.VecNormalize(package.DummyVecEnv([lambda: Scripted(observations)] * 2), gamma=0.9)
        for package in (sb3, real.common.vec_env)
    ]
    for env in both:
        env.reset()
        for step in range(20):
            env.training = step < 12
            env.step(np.zeros(2, int))
    both[0].save("file")
    both[0] = sb3.VecNormalize.load("file", both[0].venv)
    found, expected = (
        [env.ret_rms, *(env.obs_rms.values() if observations is not VECTOR else [env.obs_rms])]
        for env in both
    )
    for one, other in zip(found, expected, strict=True):
        for name in ("mean", "var", "count"):
            np.testing.assert_allclose(getattr(one, name), getattr(other, name), 1e-6)


def test_their_statistics_go_with_their_model(caplog):
    vec_env, limits = real.common.vec_env, {"clip_obs": 0.7, "epsilon": 0.05}
    trained = vec_env.VecNormalize(
        vec_env.DummyVecEnv([lambda: Scripted(actions=AMOUNTS)]), **limits
    )
    other = real.A2C("MlpPolicy", trained, learning_rate=0.01).learn(20)
    other.save("theirs")
    env = sb3.VecNormalize(sb3.DummyVecEnv([lambda: Scripted(actions=AMOUNTS)]), **limits)
    env.obs_rms = trained.obs_rms
    own, obs = sb3.A2C.load("theirs", env), np.random.default_rng(0).uniform(-1, 1, (9, 3))
    expected = other.predict(trained.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(own.predict(obs, deterministic=True)[0], expected, atol=1e-5)
    assert "VecNormalize" not in caplog.text
    sb3.A2C.load("theirs", env.venv)
    assert "holds none of its statistics" in caplog.text


@pytest.mark.parametrize("kind", ["NormalActionNoise", "OrnsteinUhlenbeckActionNoise"])
def test_action_noise_is_theirs(kind):
    from vibe_rl.sb3.common import noise

    def drawn(module):
        np.random.seed(0)
        made = module.VectorizedActionNoise(getattr(module, kind)(np.ones(2), np.r_[0.1, 2]), 3)
        return [made(), made(), made.reset([1]) or made()]

    np.testing.assert_allclose(drawn(noise), drawn(real.common.noise), 1e-6)

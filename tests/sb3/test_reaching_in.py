"""What scripts read and change inside a model: buffers, weights, noise and statistics."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3 import (
    A2C,
    DQN,
    PPO,
    SAC,
    TD3,
    BaseCallback,
    DummyVecEnv,
    HerReplayBuffer,
    VecNormalize,
    make_vec_env,
)
from vibe_rl.sb3.common.noise import ActionNoise, OrnsteinUhlenbeckActionNoise
from vibe_rl.sb3.common.vec_env import sync_envs_normalization

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
REPLAY = {"buffer_size": 64, "batch_size": 8, **SMALL}


class Count(gymnasium.Env):
    """It shows its step, and pays 100 times that. An episode has three."""

    observation_space = spaces.Box(0, 3, (1,))

    def __init__(self, actions=None):
        self.action_space, self.taken = actions or spaces.Discrete(2), []

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        self.taken.append(action)
        return np.full(1, self.age, np.float32), 100.0 * self.age, self.age == 3, False, {}


class Hooks(BaseCallback):
    def __init__(self, **hooks):
        super().__init__()
        vars(self).update(
            {f"_on_{name}": lambda x=x: x(self) and None for name, x in hooks.items()}
        )


def chance_of_one(model):
    batch = model.policy.obs_to_tensor(np.zeros(1))[0]
    return model.policy.get_distribution(batch).distribution.probs[0][1].item()


@pytest.mark.parametrize("way", ["rewards", "advantages", "each step"])
def test_an_update_learns_from_the_changed_rollout(way):
    def pay(self):
        buffer = self.model.rollout_buffer
        if way == "each step":
            buffer.rewards[: buffer.pos] = buffer.actions[: buffer.pos, :, 0]
        elif buffer.full:
            setattr(buffer, way, buffer.actions[..., 0])

    model = PPO("MlpPolicy", Count(), 0.02, 32, 32, gamma=0, **SMALL)
    model.learn(128, Hooks(step=pay) if way == "each step" else Hooks(rollout_end=pay))
    if way == "each step":  # The last step is not in the buffer yet, so it keeps its own reward.
        assert (
            model.rollout_buffer.rewards[-1] >= 100 and model.rollout_buffer.rewards[:-1].max() == 1
        )
    else:
        assert chance_of_one(model) > 0.8


def test_the_buffers_gamma_is_the_models():
    def shorten(self):
        self.model.rollout_buffer.gamma = 0.0
        self.model.rollout_buffer.compute_returns_and_advantage()

    model = A2C("MlpPolicy", Count(), n_steps=3, **SMALL).learn(3, Hooks(rollout_end=shorten))
    assert model.gamma == 0
    np.testing.assert_allclose(model.rollout_buffer.returns.ravel(), [100, 200, 300], 1e-6)


def test_looking_at_a_rollout_changes_nothing():
    seen = {"values": [], "log_probs": []}

    def look(self):
        for name, found in seen.items():
            found.append(self.locals[name].item())
        assert self.locals["rollout_buffer"].observations.shape == (6, 1, 1)

    models = [A2C("MlpPolicy", Count(), n_steps=6, **SMALL) for _ in range(2)]
    models[0].learn(12, Hooks(step=look))
    models[1].learn(12)
    for name, found in seen.items():  # The second model is asked only after its last update.
        np.testing.assert_allclose(getattr(models[1].rollout_buffer, name).ravel(), found[6:], 1e-6)
    np.testing.assert_equal(*(model.get_parameters() for model in models))
    sizes = [len(batch.returns) for batch in models[0].rollout_buffer.get(4)]
    assert sizes == [4, 2]
    with pytest.raises(ValueError, match="read-only"):
        models[0].rollout_buffer.episode_starts[0] = 0


def test_parameters_go_to_another_model_and_back():
    trained = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Count])), 0.1, 8, 8, **SMALL).learn(8)
    trained.save("trained")
    other = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Count])), n_steps=8, batch_size=8, **SMALL)
    first = other.get_parameters()
    other.set_parameters("trained")
    np.testing.assert_equal(other.get_parameters(), trained.get_parameters())
    loaded = PPO.load("trained")
    loaded.set_parameters(first)
    assert chance_of_one(loaded) == 0.5 != chance_of_one(trained)
    other.policy.load_state_dict({"action_net.bias": np.array([0, 50])}, strict=False)
    assert chance_of_one(other) == 1
    for wrong, message in [
        ({"policy": first["policy"]}, "lack policy.optimizer"),
        (first | {"policy": {}}, "lack mlp_extractor"),
        (first | {"policy": first["policy"] | {"log_std": 0}}, "hold log_std"),
        (first | {"policy": first["policy"] | {"value_net.bias": [np.nan]}}, "NaN"),
    ]:
        with pytest.raises(UsageError, match=message):
            other.set_parameters(wrong)
    assert chance_of_one(other) == 1


def test_added_steps_are_sampled_and_join_no_other_episode():
    model = DQN("MlpPolicy", Count(), gamma=0.5, n_steps=2, learning_starts=99, **REPLAY)
    buffer = model.replay_buffer
    for obs, after, reward in [(1.1, 1.2, 1), (1.2, 1.3, 2), (2.5, 2.6, 8)]:
        buffer.add(np.r_[obs], np.r_[after], np.r_[1], np.r_[reward], np.r_[False], [{}])
    model.learn(4)
    assert (buffer.size(), buffer.pos, buffer.full) == (7, 7, False)
    assert buffer.rewards[:7, 0].tolist() == [1, 2, 8, 100, 200, 300, 100]
    batch = buffer.sample(200)
    found = {
        (round(a.item(), 1), b.item())
        for a, b in zip(batch.observations, batch.rewards, strict=True)
    }
    assert {(1.1, 2), (1.2, 2), (2.5, 8), (1, 350)} <= found and len(found) == 7
    with pytest.raises(UsageError, match="not in Discrete"):
        buffer.add(np.r_[0], np.r_[0], np.r_[2], 0, False, [{}])
    buffer.reset()
    assert buffer.size() == 0


@pytest.mark.parametrize(("gradient_steps", "updates"), [(-1, 12), (5, 10)])
def test_bursts_can_follow_episodes(gradient_steps, updates):
    ends = []
    model = DQN("MlpPolicy", Count(), train_freq=(2, "episode"), learning_starts=0, **REPLAY)
    model.gradient_steps = gradient_steps
    model.learn(
        8, Hooks(rollout_end=lambda self: ends.append((self.num_timesteps, model._n_updates)))
    )
    assert ends == [(6, 0), (12, updates // 2)] and model._n_updates == updates


def test_the_scripts_own_noise_reaches_the_environment_and_replay(caplog):
    class Push(ActionNoise):
        def __call__(self):
            self.steps += 1
            return np.array([9.0 if self.steps == 1 else -9.0])

        def reset(self):
            self.steps = 0

    env = make_vec_env(lambda: Count(spaces.Box(0, 4, (1,))), 2)
    model = TD3("MlpPolicy", env, action_noise=Push(), learning_starts=4, **REPLAY).learn(8)
    assert np.ravel(env.get_attr("taken")).tolist() == [4, 0, 0, 4] * 2
    assert model.replay_buffer.actions[:4, 0, 0].tolist() == [1, -1, -1, 1]
    model.save("own")
    assert TD3.load("own").action_noise is None and "does not hold its Push" in caplog.text
    model.action_noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.r_[0.3], theta=0.5)
    model.save("known")
    noise = TD3.load("known").action_noise
    assert (noise._sigma, noise._theta) == (0.3, 0.5)
    with pytest.raises(UsageError, match="must be an ActionNoise"):
        model.action_noise = 0.1


def test_hindsight_replay_relabels_goals():
    options = {"n_sampled_goal": 1000, "goal_selection_strategy": "final"}
    env = gymnasium.make("vibe_rl/BitFlip-v0")
    model = DQN(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs=options,
        **REPLAY,
    )
    batch = model.learn(32).replay_buffer.sample(200)
    reached = (batch.next_observations["achieved_goal"] == batch.observations["desired_goal"]).all(
        1
    )
    assert model.replay_buffer.size() == 32 and reached.any() and not reached.all()
    np.testing.assert_array_equal(batch.rewards[:, 0], reached - 1)


def test_the_wrapper_shows_and_changes_the_models_statistics():
    def wrapped(**options):
        return VecNormalize(DummyVecEnv([Count]), **options)

    env, obs = wrapped(clip_obs=0.5), np.array([[1.0], [2.0], [3.0]])
    model = A2C("MlpPolicy", env, n_steps=6, **SMALL).learn(12)
    assert (env.obs_rms.mean, env.obs_rms.count) == (1, 12)
    assert env.obs_rms.var == pytest.approx(2 / 3)
    low, high, higher = model.policy.predict_values(obs).ravel()
    assert low != high == higher
    env.obs_rms.mean = np.array([2.0])
    assert model.policy.predict_values(obs)[1] == low

    sync_envs_normalization(env, frozen := wrapped(training=False))
    env.save("file")
    for other in (frozen, VecNormalize.load("file", DummyVecEnv([Count]))):
        other.training = False
        fresh = A2C("MlpPolicy", other, n_steps=6, **SMALL).learn(6)
        assert fresh.get_parameters()["statistics"]["policy.normalizer.mean"] == 2
        assert other.ret_rms.var == pytest.approx(env.ret_rms.var)
    with pytest.raises(UsageError, match="no statistics that fit"):
        VecNormalize.load("file", make_vec_env("CartPole-v1"))


def test_a_second_model_on_the_wrapper_leaves_the_first_alone():
    env = VecNormalize(DummyVecEnv([Count]))
    first = A2C("MlpPolicy", env, n_steps=6, **SMALL).learn(6)
    before = first.get_parameters()
    A2C("MlpPolicy", env, n_steps=6, **SMALL)
    np.testing.assert_equal(first.get_parameters(), before)
    assert first.learn(6).get_env().obs_rms.count == 12


def test_replay_models_scale_their_rewards():
    env = VecNormalize(DummyVecEnv([lambda: Count(spaces.Box(-1, 1, (1,)))]), clip_reward=0.5)
    model = SAC("MlpPolicy", env, 0.02, gamma=0, learning_starts=6, **REPLAY).learn(120)
    values = model.critic(np.array([[0.0], [2.0]]), np.zeros((2, 1)))
    np.testing.assert_allclose(np.ravel(values), [100 / env.ret_rms.var**0.5, 0.5] * 2, atol=0.05)


def test_the_first_episode_gets_the_seed():
    first = gymnasium.make("CartPole-v1").reset(seed=5)[0]
    model = A2C("MlpPolicy", "CartPole-v1", seed=5).learn(5)
    np.testing.assert_array_equal(model.rollout_buffer.observations[0, 0], first)

"""The tasks that Stable-Baselines3's page of examples shows, at small budgets."""

import gymnasium
import numpy as np
import pytest

from vibe_rl import sb3
from vibe_rl.sb3.common import results_plotter
from vibe_rl.sb3.common.env_util import make_atari_env
from vibe_rl.sb3.common.envs import BitFlippingEnv, SimpleMultiObsEnv
from vibe_rl.sb3.common.noise import NormalActionNoise
from vibe_rl.sb3.common.vec_env import VecVideoRecorder
from vibe_rl.sb3.sac.policies import MlpPolicy

pytestmark = pytest.mark.slow
NET = {"policy_kwargs": {"net_arch": [16]}}
SHORT = {"n_steps": 32, **NET}


def play(model, env, steps):
    """The actions, and the pictures that come with them."""
    obs, found = env.reset(), []
    for _ in range(steps):
        action, _ = model.predict(obs)
        obs = env.step(action)[0]
        assert all(map(env.action_space.contains, action))
        found.append(env.render(mode="rgb_array"))
    return found


def test_train_save_load_and_watch(capsys):
    env = gymnasium.make("LunarLander-v3", render_mode="rgb_array")
    first = sb3.DQN("MlpPolicy", env, verbose=1).learn(600, progress_bar=True)
    first.save("lander")
    model = sb3.DQN.load("lander", env=env, print_system_info=True)
    np.testing.assert_equal(model.policy.state_dict(), first.policy.state_dict())
    assert sb3.evaluate_policy(model, model.get_env(), n_eval_episodes=1)[0] < 100
    assert "ep_rew_mean" in capsys.readouterr().out
    imageio = pytest.importorskip("imageio")
    imageio.mimsave("lander.gif", play(model, model.env, 4))
    assert len(imageio.mimread("lander.gif")) == 4


def test_environments_in_processes():
    env = sb3.make_vec_env("CartPole-v1", n_envs=2, seed=0, vec_env_cls=sb3.SubprocVecEnv)
    model = sb3.PPO("MlpPolicy", env, **SHORT).learn(100)
    assert model.num_timesteps == 128 and len(play(model, env, 2)) == 2
    env.close()


def test_replay_from_several_environments_with_evaluations():
    other = sb3.make_vec_env("Pendulum-v1", n_envs=2, env_kwargs={"g": 1.0})
    callback = sb3.EvalCallback(other, best_model_save_path="best", log_path="best", eval_freq=25)
    model = sb3.SAC("MlpPolicy", sb3.make_vec_env("Pendulum-v1", 4), gradient_steps=2, **NET)
    assert model.learn(200, callback)._n_updates == 50
    assert np.load("best/evaluations.npz")["timesteps"].tolist() == [100, 200]
    assert sb3.SAC.load("best/best_model").gradient_steps == 2


def test_an_image_beside_a_vector():
    model = sb3.PPO("MultiInputPolicy", SimpleMultiObsEnv(random_start=False), n_steps=64)
    before = model.policy.parameters_to_vector()
    assert (model.learn(64).policy.parameters_to_vector() != before).mean() > 0.3


def test_a_callback_reads_the_monitors_files(tmp_path):
    class KeepBest(sb3.BaseCallback):
        def _on_step(self):
            if self.n_calls == 250:
                table = results_plotter.load_results("log")
                self.steps = results_plotter.ts2xy(table, "timesteps")[0].tolist()
                self.model.save("log/best")

    (tmp_path / "log").mkdir()
    env = sb3.Monitor(gymnasium.make("Pendulum-v1"), "log/")
    noise, callback = NormalActionNoise(np.zeros(1), np.full(1, 0.1)), KeepBest()
    sb3.TD3("MlpPolicy", env, action_noise=noise, **NET).learn(400, callback)
    assert callback.steps == [200] and sb3.TD3.load("log/best").num_timesteps == 250
    results_plotter.plot_results(["log"], 400, results_plotter.X_TIMESTEPS, "Pendulum")
    assert len(results_plotter.load_results("log")) == 2


def test_atari():
    pytest.importorskip("ale_py")
    env = sb3.VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=2, seed=0), n_stack=4)
    model = sb3.A2C("CnnPolicy", env).learn(20)
    assert model.policy.state_dict()["features_extractor.cnn.0.weight"].shape == (32, 4, 8, 8)
    assert play(model, env, 2)[0].ndim == 3


def test_statistics_are_saved_and_frozen(tmp_path):
    env = sb3.VecNormalize(sb3.make_vec_env("HalfCheetah-v5"), clip_obs=5.0)
    sb3.PPO("MlpPolicy", env, batch_size=32, **SHORT).learn(64).save(tmp_path / "cheetah")
    env.save(tmp_path / "statistics.pkl")
    other = sb3.VecNormalize.load(tmp_path / "statistics.pkl", sb3.make_vec_env("HalfCheetah-v5"))
    other.training = other.norm_reward = False
    sb3.PPO.load(tmp_path / "cheetah", env=other).learn(32)
    np.testing.assert_array_equal(other.obs_rms.mean, env.obs_rms.mean)
    assert other.obs_rms.count == 64


def test_hindsight_reaches_goals():
    env, options = BitFlippingEnv(6, continuous=True, max_steps=6), {"n_sampled_goal": 4}
    model = sb3.SAC(
        "MultiInputPolicy", env, 3e-3, 5000, batch_size=64, gamma=0.9, seed=0,
        replay_buffer_class=sb3.HerReplayBuffer, replay_buffer_kwargs=options,
        policy_kwargs={"net_arch": [64]},
    )  # fmt: skip
    model.learn(3000).save("flipper")
    assert sb3.evaluate_policy(sb3.SAC.load("flipper", env=env), env, 20, warn=False)[0] > -2


def test_a_schedule_starts_again_with_each_call():
    asked = []
    model = sb3.A2C("MlpPolicy", "CartPole-v1", lambda left: asked.append(left) or 1e-3 * left)
    for _ in range(2):
        asked.clear()
        model.learn(20)
        assert sorted(set(asked) - {1.0}) == [0, 0.25, 0.5, 0.75]


def test_a_policy_and_a_buffer_apart_from_their_model():
    model = sb3.SAC("MlpPolicy", "Pendulum-v1", **NET).learn(120)
    model.save("model")
    model.save_replay_buffer("buffer")
    loaded = sb3.SAC.load("model")
    assert loaded.replay_buffer.size() == 0
    loaded.load_replay_buffer("buffer")
    assert loaded.replay_buffer.size() == 120
    model.policy.save("policy")
    scores = [
        sb3.evaluate_policy(policy, sb3.make_vec_env("Pendulum-v1", seed=0), 1)
        for policy in (model.policy, MlpPolicy.load("policy"))
    ]
    assert scores[0] == scores[1]


def test_a_random_search_over_the_weights():
    model, rng = sb3.A2C("MlpPolicy", "CartPole-v1", seed=0, **NET), np.random.default_rng(0)
    start, scores = model.policy.parameters_to_vector(), []
    for _ in range(40):
        model.policy.load_from_vector(start + rng.normal(size=start.shape))
        scores.append(sb3.evaluate_policy(model, model.get_env(), 1)[0])
    assert min(scores) < 12 and max(scores) > 60


def test_a_video_of_random_play():
    imageio = pytest.importorskip("imageio")
    env = VecVideoRecorder(sb3.make_vec_env("CartPole-v1"), "films", lambda step: step == 0, 5)
    env.reset()
    for _ in range(6):
        env.step([env.action_space.sample()])
    env.close()
    assert len(imageio.mimread(env.video_path)) >= 5

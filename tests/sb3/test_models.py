"""Scripts in the style of Stable-Baselines3, with only their imports changed."""

import importlib
import inspect
import io
import json
import logging
import random
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vibe_rl
from puzzles import Guess, GymPuzzle
from runs import leaf_bytes
from toys import GymToy, Toy
from vibe_rl import sb3
from vibe_rl.errors import UsageError
from vibe_rl.sb3 import A2C, DQN, PPO, QRDQN, SAC, MaskablePPO
from vibe_rl.sb3.common.base_class import BaseAlgorithm
from vibe_rl.sb3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.sb3.common.maskable.policies import MaskableActorCriticPolicy
from vibe_rl.sb3.common.monitor import Monitor
from vibe_rl.sb3.common.policies import ActorCriticPolicy
from vibe_rl.sb3.common.utils import set_random_seed
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecNormalize
from vibe_rl.sb3.learning.bridge import Bridge

NET = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 2, **NET}
REPLAY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 200, **NET}


def weights(model):
    return leaf_bytes(model.policy._weights)


def nested():
    return GymPuzzle(Guess("nested"))


class Noise:
    def __call__(self):
        return np.zeros(1)


class Recorder(BaseCallback):
    def __init__(self, each_step=lambda self: None):
        super().__init__()
        self.each_step, self.events, self.steps = each_step, [], []

    def _on_step(self):
        self.events.append("step")
        self.steps.append({"count": self.num_timesteps, **self.locals})
        return self.each_step(self)

    def _on_rollout_start(self):
        self.events.append("start")

    def _on_rollout_end(self):
        self.events.append("end")


def test_a_script_on_dict_observations_learns_logs_saves_and_continues():
    env = DummyVecEnv([lambda: Monitor(nested())])
    model = PPO("MultiInputPolicy", env, 0.02, gamma=0.0, tensorboard_log="board", **SMALL)
    recorder = Recorder()
    model.learn(470, callback=[recorder, sb3.TensorboardCallback()])
    assert recorder.events == ["start", *["step"] * 16, "end"] * 30
    assert [step["count"] for step in recorder.steps] == list(range(1, 481))
    fourth = recorder.steps[3]
    assert (fourth["dones"].tolist(), fourth["actions"].shape) == ([True], (1,))
    assert fourth["infos"][0]["episode"]["r"] == sum(s["rewards"][0] for s in recorder.steps[:4])
    board = EventAccumulator("board/PPO_1").Reload()
    assert [(x.step, x.value) for x in board.Scalars("rollout/ep_len_mean")][-1] == (480, 4)
    assert "train/value_loss" in board.Tags()["scalars"]

    model.save("path/to/model")
    for loaded in (PPO.load("path/to/model", env=env), PPO.load("path/to/model.zip")):
        assert (weights(loaded), loaded.gamma, loaded.n_steps) == (weights(model), 0.0, 16)
    assert evaluate_policy(loaded, Monitor(nested()), n_eval_episodes=5) == (4, 0)
    loaded.set_env(DummyVecEnv([nested] * 2))
    assert loaded.learn(32, reset_num_timesteps=False).num_timesteps == 512
    assert loaded._session.state.learner.optimizer.count == 60 + 4


def test_schedules_and_callbacks_set_rates_without_a_recompile(caplog):
    model = PPO(
        "MlpPolicy",
        GymToy(Toy()),
        learning_rate=lambda left: left / 100,
        clip_range=lambda left: left,
        **SMALL,
    )
    rates = Recorder(
        lambda self: rates.events.append(self.logger.name_to_value.get("train/learning_rate"))
    )
    model.learn(64, rates, log_interval=None)
    found = [x for x in dict.fromkeys(rates.events) if isinstance(x, float)]
    assert found == pytest.approx([0.0075, 0.005, 0.0025])
    model.save("model")
    assert PPO.load("model").learning_rate(0.3) == pytest.approx(0.003)

    before = weights(model)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        model.learn(32, Recorder(lambda self: setattr(self.model, "learning_rate", 0.0)))
    assert (weights(model), "Compiling" in caplog.text) == (before, False)


def test_a_stop_or_a_ctrl_c_leaves_a_model_that_goes_on():
    model = PPO("MlpPolicy", GymToy(Toy()), **SMALL)
    assert model.learn(1000, Recorder(lambda self: self.n_calls < 21)).num_timesteps == 21
    with pytest.raises(KeyboardInterrupt):
        model.learn(
            1000, Recorder(lambda self: self.n_calls != 3 or signal.raise_signal(signal.SIGINT))
        )
    model.save("model")
    recorder = Recorder()
    assert model.learn(16, recorder, reset_num_timesteps=False).num_timesteps == 32
    assert recorder.steps[0]["new_obs"].tolist() == [[2]]  # The episode carries on.

    heard = []
    usual = signal.signal(signal.SIGTERM, lambda *_: heard.append(model.num_timesteps))
    try:
        model.learn(
            32, Recorder(lambda self: self.n_calls != 3 or signal.raise_signal(signal.SIGTERM))
        )
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (heard, model.num_timesteps) == ([16], 32)  # The script's own handler decides.

    for call in (lambda: model.set_env(GymToy(Toy())), lambda: model.learn(1)):
        with pytest.raises(UsageError, match="while the model learns"):
            model.learn(16, lambda *_, call=call: call())
    session = model._session
    model.set_env(model.get_env())
    assert model._session is session
    model.env = GymToy(Toy(reward=7.0))
    model.learn(1, recorder := Recorder(lambda self: False))
    assert recorder.steps[0]["rewards"] == 7


def test_a_saved_model_keeps_its_normaliser_and_holds_no_pickle():
    def make():
        return GymToy(Toy(offset=1000.0, actions=Box(-3.0, 7.0, (2,))))

    model = A2C("MlpPolicy", VecNormalize(DummyVecEnv([make])), **NET).learn(30)
    model.save("model")
    obs = np.linspace(998, 1004, 20).reshape(-1, 1)
    actions = A2C.load("model").predict(obs, deterministic=True)[0]
    assert actions.tolist() == model.policy(obs).tolist()
    assert actions.tolist() == vibe_rl.load_policy("model.zip")(obs).tolist()
    assert A2C.load("model", env=make()).policy._weights.normalizer.mean == pytest.approx(1001)
    with zipfile.ZipFile("model.zip") as archive:
        assert archive.namelist() == ["model.json", "policy.safetensors", "learner.safetensors"]
        assert json.loads(archive.read("model.json"))["format_version"] == 1
    drawn = [model.predict(obs[0])[0] for _ in range(2)]
    assert all(action in make().action_space for action in drawn) and (drawn[0] != drawn[1]).any()


@pytest.mark.parametrize(("kind", "source"), [(MaskablePPO, "method"), (QRDQN, "info")])
def test_masks_hold_in_training_evaluation_and_prediction(kind, source):
    def make():
        return GymPuzzle(Guess(masks=source))

    fields = SMALL if kind is MaskablePPO else REPLAY | {"policy_kwargs": {"n_quantiles": 2}}
    model = kind("MlpPolicy", DummyVecEnv([make] * 2), **fields)
    model.learn(64, EvalCallback(Monitor(make()), eval_freq=16, best_model_save_path="best"))
    best = kind.load("best/best_model")
    assert {int(best.predict([1, 0, 0], action_masks=[0, 0, 1])[0]) for _ in range(20)} == {2}


@pytest.mark.parametrize("kind", [DQN, SAC])
def test_replay_models_bootstrap_at_time_limits_and_keep_their_buffer(kind):
    toy = Toy(terminates=False, actions=Discrete(2) if kind is DQN else Box(-1.0, 1.0))
    model = kind("MlpPolicy", gymnasium.wrappers.TimeLimit(GymToy(toy), 99), **REPLAY)
    # Saving replay, after a change that takes a new session, must not drop the one under way.
    changing = Recorder(lambda self: setattr(self.model, "gamma", 0.5))
    model.learn(48, [changing, CheckpointCallback(24, "saved", "m", save_replay_buffer=True)])
    data = model._session.state.learner.replay.data
    assert (data.next_obs[:48] == data.obs[:48] + 1).all()
    assert (data.truncated[:48].sum(), data.terminated.sum()) == (16, 0)
    model.save_replay_buffer("buffer")
    loaded = kind.load("saved/m_24_steps", verbose=0)
    assert (loaded.num_timesteps, loaded.replay_buffer.size()) == (24, 0)
    loaded.load_replay_buffer("buffer")
    assert loaded.replay_buffer.size() == 48
    loaded.set_env(GymToy(toy))
    loaded.set_env(GymToy(toy))
    assert leaf_bytes(loaded._session.state.learner.replay.data) == leaf_bytes(data)
    model.policy.save("policy")
    assert leaf_bytes(sb3.MlpPolicy.load("policy")._weights) == weights(model)
    if kind is DQN:
        assert model.policy._weights.epsilon == pytest.approx(0.05)
        assert loaded.exploration_rate == pytest.approx(0.05)
        loaded.exploration_rate = 0
        assert (len(set(loaded.predict(np.zeros((200, 1)))[0])), loaded.exploration_rate) == (1, 0)
        model.save(file := io.BytesIO(), include=["replay_buffer"])
        assert DQN.load(file).replay_buffer.size() == 48
    else:
        model.action_noise = Noise()
        model.save("noisy")
        fixed = SAC.load("noisy", GymToy(toy), ent_coef=0.25)._session.state.learner.training
        assert np.exp(fixed.log_alpha) == pytest.approx(0.25)


def test_seeds_reach_the_global_generators_and_come_from_them():
    def draws():
        PPO("MlpPolicy", GymToy(Toy()), **SMALL)
        return random.random(), np.random.random()

    def own_seed():
        set_random_seed(3)
        return PPO("MlpPolicy", None)._seed

    assert draws() == draws()
    assert own_seed() == own_seed() != PPO("MlpPolicy", None)._seed


def test_what_a_script_changes_holds_or_is_named(caplog):
    env = VecNormalize(DummyVecEnv([lambda: GymToy(Toy())]))
    model = PPO("MlpPolicy", env, device="tpu", **SMALL)
    env.norm_obs = env.norm_reward = False
    config = model.learn(0)._session.plan.agent.config
    assert (config.normalize_obs, config.normalize_reward) == (True, False)
    model.save("model", include=["notes"])
    for words in ("device='tpu' is not", "norm_obs=False is not", "cannot include notes"):
        assert words in caplog.text
    frozen = {"learning_rate": 0.0, "lr_schedule": lambda _: 0.0, "clip_range": lambda _: 0.0}
    assert PPO.load("model", env, custom_objects=frozen).seed == 0


def test_the_bridge_asks_for_masks_after_callbacks_and_needs_no_terminal_observation():
    env = GymToy(Toy(length=1, terminates=False))
    env.action_masks = lambda: [1, 0]
    bridge = Bridge(DummyVecEnv([lambda: env]))

    def around(actions):
        result = bridge.take_step(actions)
        del result[3][0]["terminal_observation"]
        env.action_masks = lambda: [0, 1]
        return result

    assert bridge.reset()[1]["action_mask"].tolist() == [[1, 0]]
    bridge.around = around
    *_, terminated, truncated, info = bridge.step([0])
    assert (terminated, truncated, info["final_obs"]) == (True, False, [0])
    assert info["action_mask"].tolist() == [[0, 1]]


def test_names_defaults_and_paths():
    assert inspect.signature(PPO).parameters["n_steps"].default == 2048
    assert list(inspect.signature(PPO).parameters)[18:23] == [
        *("target_kl", "stats_window_size", "tensorboard_log", "policy_kwargs", "verbose")
    ]
    assert ActorCriticPolicy is MaskableActorCriticPolicy is sb3.MlpPolicy
    assert issubclass(SAC, BaseAlgorithm)
    assert all(getattr(sb3, name) for name in sb3.__all__)
    for module in ("ppo", "a2c", "dqn", "qrdqn", "sac", "ppo_mask"):
        assert importlib.import_module(f"vibe_rl.sb3.{module}.policies").MlpPolicy is sb3.MlpPolicy
    program = "import sys; from vibe_rl.sb3 import SubprocVecEnv; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_mistakes_and_foreign_files_are_explained():
    with zipfile.ZipFile("theirs.zip", "w") as archive:
        archive.writestr("_stable_baselines3_version", "2.9.0")
    Path("torn.zip").write_bytes(Path("theirs.zip").read_bytes()[:20])
    PPO("MlpPolicy", GymToy(Toy()), **SMALL).save("ours")
    for attempt, message in [
        (lambda: PPO.load("theirs"), "theirs.zip: it holds no data"),
        (lambda: vibe_rl.load_policy("theirs.zip"), "Stable-Baselines3 itself saved it"),
        (lambda: PPO.load("torn"), "damaged"),
        (lambda: DQN.load("ours"), "holds a ppo model"),
        (lambda: PPO.load("ours").learn(1), "no environment"),
        (lambda: PPO.load("ours", env=nested()), "differ in the keys"),
        (lambda: PPO.load("ours", GymToy(Toy()), policy_kwargs={}), "does not fit"),
        (lambda: PPO("MlpPolicy", "CartPole-v1", gama=0.9), "Did you mean gamma"),
        (lambda: PPO("LstmPolicy", "CartPole-v1"), "no policy 'LstmPolicy'"),
        (lambda: PPO("CnnPolicy", "CartPole-v1"), "CnnPolicy needs an image"),
        (lambda: type("Mine", (PPO,), {"train": print}), "Mine defines train"),
        (lambda: PPO.load(None), "a path or an open file"),
        (lambda: DQN("MlpPolicy", "Pendulum-v1"), "needs Discrete actions"),
    ]:
        with pytest.raises(UsageError, match=message):
            attempt()


def test_a_model_stored_by_an_earlier_version_predicts_and_goes_on():
    stored = Path(__file__).parents[1] / "stored"
    expected = json.loads((stored / "sb3_v1.json").read_text())
    model = PPO.load(stored / "sb3_v1.zip", env=GymToy(Toy()))
    assert model.predict(expected["obs"], deterministic=True)[0].tolist() == expected["actions"]
    assert model.learn(16, reset_num_timesteps=False).num_timesteps == 48

"""What a script or a callback does to a model or its environments takes effect, or raises."""

import copy
import logging
import pickle

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformReward

from runs import leaf_bytes
from sb3_scripts import REPLAY, SMALL, At, Clock, assign, stored, weights
from vibe_rl.errors import UsageError
from vibe_rl.sb3 import DQN, PPO, SAC
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.sb3.common.logger import configure
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *[(PPO, {name: 0.01}) for name in ("gamma", "gae_lambda", "vf_coef", "max_grad_norm")],
        (PPO, {"ent_coef": 0.5, "clip_range": lambda _: 1e-4}),
        (DQN, {"gamma": 0.1}),
        slow(PPO, {"n_epochs": 3, "batch_size": 8, "target_kl": 0.5}),
        slow(DQN, {"batch_size": 4, "gradient_steps": 2}),
        slow(SAC, {"tau": 0.5, "target_entropy": -3.0}),
    ],
)
def test_a_callbacks_assignment_trains_like_the_argument_and_is_saved(kind, change):
    """Every update follows the assignment, and sees the same steps in all three models."""
    base = {PPO: SMALL, DQN: REPLAY, SAC: REPLAY | {"target_entropy": 1.0}}[kind]

    def trained(callback=None, **arguments):
        env = Clock(actions=Box(-1.0, 1.0, (1,)) if kind is SAC else None)
        env = TransformReward(env, lambda reward: reward / 100)  # Or Huber's loss saturates.
        return kind("MlpPolicy", env, **base | arguments).learn(16 if kind is PPO else 20, callback)

    model = trained(assign(2, **change))
    assert weights(model) == weights(trained(**change)) != weights(trained())
    model.save("model")
    loaded = kind.load("model")
    for name, value in change.items():
        assert callable(value) or getattr(loaded, name) == value


def test_floats_change_without_compiling(caplog):
    model = PPO("MlpPolicy", Clock(), **SMALL).learn(32)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        model.gae_lambda = 0.5
        model.learn(32, assign(3, gamma=0.5, vf_coef=0.1))
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_the_length_of_rollouts_changes_from_the_next_one_and_episodes_carry_on():
    ends = []

    class Ends(At):
        def _on_rollout_end(self):
            ends.append(self.model.num_timesteps)

    model = PPO("MlpPolicy", Clock(), **SMALL)
    model.learn(30, Ends(3, lambda self: setattr(self.model, "n_steps", 8)))
    assert (ends, model._n_updates) == ([16, 24, 32], 6)
    model = DQN("MlpPolicy", Clock(), **REPLAY).learn(30, assign(6, train_freq=3))
    replay = stored(model)
    assert replay["reward"][:33].tolist() == [*range(1, 33), 0]
    assert replay["obs"][:32].tolist() == [step % 5 for step in range(32)]


@pytest.mark.slow
def test_a_callback_sets_the_temperature():
    model = SAC("MlpPolicy", Clock(actions=Box(-1.0, 1.0, (1,))), ent_coef=0.5, **REPLAY)
    model.learn(20, assign(18, ent_coef=0.125), log_interval=None)
    assert model.logger.name_to_value["train/ent_coef"] == pytest.approx(0.125)


def test_a_callback_sets_exploration(caplog):
    def run(callback):
        model = DQN("MlpPolicy", env := Clock(1), 0.0, exploration_final_eps=1.0, **REPLAY)
        return model.learn(64, callback), set(env.actions[24:])

    def look(self):
        before, self.model.exploration_rate = self.model.exploration_rate, 0.0
        self.model.exploration_rate = before

    model, actions = run(assign(22, exploration_rate=0.0))
    assert (len(actions), model.exploration_rate) == (1, 0)
    model, actions = run(assign(22, exploration_schedule=lambda remaining: 0.0))
    model.save("model")
    assert (len(actions), DQN.load("model").exploration_schedule(0.5)) == (1, 0)
    model.exploration_schedule = lambda remaining: remaining
    assert model.learn(40, At(2, look)).exploration_rate == 0
    model.exploration_rate = 0.5
    model.learn(4)
    assert "holds for predict alone" in caplog.text


def test_a_rate_for_predict_outlasts_a_new_environment():
    DQN("MlpPolicy", Clock(), **REPLAY).save("model")
    model = DQN.load("model")
    for rate in (0.25, 0.5):  # Without a session, and then with one.
        model.exploration_rate = rate
        model.set_env(Clock())
        assert model.exploration_rate == rate


def test_counters_and_outputs_follow_a_callback(capsys, tmp_path):
    model = PPO("MlpPolicy", env := Clock(), **SMALL)
    model.learn(1000, assign(3, num_timesteps=990, verbose=1, tensorboard_log="board", mine=1))
    assert (len(env.actions), model.num_timesteps, model.mine) == (16, 1003, 1)
    assert "| 1003" in capsys.readouterr().out and list(tmp_path.glob("board/PPO_1/events*"))
    model.stats_window_size, model.logger = 2, configure("own", ["csv"])
    model.learn(16)
    assert len(model.ep_info_buffer) == 2
    assert "time/fps" in (tmp_path / "own/progress.csv").read_text()


def test_what_cannot_take_effect_raises_and_changes_nothing():
    ppo = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Clock])), **SMALL)
    dqn = DQN("MlpPolicy", Clock(), **REPLAY)
    for owner, name, value, words in [
        (ppo, "gamma", 2, "gamma must be"),
        (ppo, "learning_rate", "fast", "learning_rate must be"),
        (ppo, "policy", None, "model.policy would have no effect"),
        (ppo, "n_envs", 4, "set_env"),
        (ppo, "rollout_buffer", object(), "model.n_steps"),
        (ppo, "train", print, "never calls"),
        (ppo, "policy_kwargs", {"net_arch": [9]}, "does not fit"),
        (ppo.policy, "optimizer", object(), "is a copy"),
        (ppo.env, "obs_rms", object(), "must hold statistics"),
        (dqn, "tau", 7, "tau must be"),
        (dqn, "q_net", object(), "no torch"),
        (dqn, "replay_buffer", None, "load_replay_buffer"),
        (dqn.replay_buffer, "pos", 0, "would have no effect"),
        (dqn, "exploration_rate", 2, "exploration_rate must be"),
    ]:
        with pytest.raises(UsageError, match=words):
            setattr(owner, name, value)
    assert (ppo.gamma, ppo.learning_rate, ppo.policy_kwargs) == (0.99, 3e-4, {"net_arch": [8]})
    for action, words in [
        (lambda self: setattr(self.model, "env", Clock()), "while the model learns"),
        (lambda self: setattr(self.model, "buffer_size", 99), "while the model learns"),
        (lambda self: self.locals.__setitem__("actions", [0]), "wrap the environment"),
        (lambda self: self.locals.__setitem__("rewards", 0.0), "one entry for each"),
        (lambda self: self.locals["actions"].fill(0), "read-only"),
    ]:
        with pytest.raises(ValueError, match=words):
            dqn.learn(8, At(2, action))
    with pytest.raises(UsageError, match="in _on_step"):
        dqn.learn(8, At("rollout_end", lambda self: self.locals.__setitem__("rewards", [0])))


def test_load_uses_or_names_what_it_is_given(caplog):
    DQN("MlpPolicy", env := Clock(), **REPLAY).learn(20).save("model")
    given = {"lr_schedule": lambda _: 0.5, "num_timesteps": 7, "action_space": env.action_space}
    model = DQN.load("model", custom_objects=given | {"clip_range": 0.1}, exploration_rate=0.25)
    assert (model.learning_rate(1), model.num_timesteps, model.exploration_rate) == (0.5, 7, 0.25)
    assert (model._episode_num, caplog.messages) == (4, ["load has no use for clip_range."])


def test_a_callback_rewrites_a_steps_results():
    def rewrite(self):
        self.locals["rewards"] = self.locals["rewards"] * -1
        self.locals["new_obs"] = np.array([[7.0]], np.float32)

    ending = At(3, lambda self: self.locals["dones"].fill(True))
    replay = stored(DQN("MlpPolicy", Clock(), **REPLAY).learn(4, [At(2, rewrite), ending]))
    assert replay["reward"][:4].tolist() == [1, -2, 3, 4]
    assert (replay["obs"][:4].tolist(), replay["terminated"][2]) == ([0, 1, 7, 3], True)


def with_options(envs):
    envs.set_options({"time": 3})
    envs.reset()


@pytest.mark.parametrize(("when", "cut"), [(2, 1), ("rollout_end", 3)])
@pytest.mark.parametrize(
    ("move", "time"),
    [
        (lambda self: self.training_env.reset(), 0),
        (lambda self: with_options(self.training_env), 3),
        (lambda self: setattr(self.model, "_last_obs", self.training_env.reset()), 0),
        (lambda self: setattr(self.model, "_last_obs", None), 0),
        (lambda self: self.training_env.venv.reset(), 0),
        (lambda self: self.training_env.env_method("reset", options={"time": 3}), 3),
        (lambda self: self.training_env.envs[0].unwrapped.reset(), 0),
        (lambda self: [self.training_env.reset(), self.training_env.step([0])], 1),
        (lambda self: evaluate_policy(self.model, self.training_env, 1), 0),
        (lambda self: evaluate_policy(self.model, self.training_env.envs[0], 1, warn=False), 0),
    ],
)
def test_training_goes_on_from_where_a_callback_left_the_environments(move, time, when, cut):
    model = DQN("MlpPolicy", VecMonitor(DummyVecEnv([lambda: Clock(20)])), **REPLAY)
    replay = stored(model.learn(8, At(when, move)))
    assert replay["obs"][:8].tolist() == [*range(cut + 1), *range(time, time + 7 - cut)]
    assert (replay["next_obs"][:8] == replay["obs"][:8] + 1).all()
    assert np.flatnonzero(replay["truncated"][:8]).tolist() == [cut]
    assert not replay["terminated"].any()


def test_a_script_may_play_copy_and_pickle_the_environment_between_calls():
    model = DQN("MlpPolicy", env := Clock(20), **REPLAY).learn(4)
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert (twin.reset()[0], twin.time, env.time) == (0, 0, 4)
    assert b"vibe_rl" not in pickle.dumps(env)
    model.learn(4, reset_num_timesteps=False)
    env.reset(), env.step(0)
    replay = stored(model.learn(4, reset_num_timesteps=False))
    assert replay["obs"][:12].tolist() == [*range(8), *range(4)]


def test_masks_that_a_callback_changes_between_rollouts_hold_at_once():
    env = Clock()
    env.allowed, env.action_masks = [1, 0], lambda: env.allowed
    change = At("rollout_start", lambda self: self.training_env.set_attr("allowed", [0, 1]))
    PPO("MlpPolicy", env, **SMALL).learn(16, [change, At(4, lambda _: False)])
    assert env.actions == [1] * 4


@pytest.mark.slow
def test_a_callback_steers_vec_normalize():
    def flip(**flags):
        return At(3, lambda self: [setattr(self.training_env, *pair) for pair in flags.items()])

    def statistics():
        state = model._session.state
        return leaf_bytes((state.policy.normalizer, state.learner.reward_scaler.moments))

    model = PPO("MlpPolicy", VecNormalize(DummyVecEnv([Clock])), **SMALL).learn(16)
    before = statistics(), weights(model)
    model.learn(32, flip(training=False))
    assert statistics() == before[0] and weights(model) != before[1]
    model.learn(16, flip(training=True))
    assert model.policy._weights.normalizer.samples == 32
    model.learn(16, flip(norm_reward=False))
    assert model._session.state.learner.reward_scaler is None
    with pytest.raises(UsageError, match="norm_obs=False is not honoured"):
        model.learn(16, flip(norm_obs=False))

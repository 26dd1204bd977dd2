"""However a `learn` ends, its steps are kept and the model can be saved and go on."""

import signal

import numpy as np
import pytest
from gymnasium.spaces import Box

from sb3_scripts import NET, REPLAY, SMALL, At, Clock, stop_at, stored, weights
from vibe_rl.errors import NonFiniteError
from vibe_rl.runner.collect.host import HostCollector
from vibe_rl.sb3 import DQN, PPO, QRDQN, SAC
from vibe_rl.sb3.common.vec_env import DummyVecEnv


def ctrl_c(times):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)


def assert_holds_all(model, count):
    replay = stored(model)
    assert model.num_timesteps == model.replay_buffer.size() == replay["size"] == count
    assert replay["reward"][:count].tolist() == list(range(1, count + 1))
    assert (replay["next_obs"][:count] == replay["obs"][:count] + 1).all()
    return replay


@pytest.mark.parametrize(
    ("ending", "error", "count"),
    [
        (lambda _: False, None, 6),
        (lambda _: 1 / 0, ZeroDivisionError, 6),
        (lambda _: ctrl_c(1), KeyboardInterrupt, 8),
        (lambda _: ctrl_c(2), KeyboardInterrupt, 6),
    ],
)
def test_replay_keeps_every_step_of_a_rollout_that_is_cut_short(ending, error, count):
    model = DQN("MlpPolicy", Clock(), **REPLAY)
    if error is None:
        model.learn(100, At(6, ending))
    else:
        with pytest.raises(error):
            model.learn(100, At(6, ending))
    assert_holds_all(model, count)
    model.learn(10, reset_num_timesteps=False)  # Three whole rollouts.
    assert not assert_holds_all(model, count + 12)["truncated"][: count + 12].any()


def test_an_environment_that_fails_loses_no_earlier_step_and_is_reset():
    model = DQN("MlpPolicy", env := Clock(), **REPLAY)
    env.on_step = lambda: 1 / (7 - len(env.actions))
    with pytest.raises(ZeroDivisionError):
        model.learn(100)
    env.on_step = None
    replay = assert_holds_all(model.learn(4, reset_num_timesteps=False), 11)
    assert (np.flatnonzero(replay["truncated"][:11]).tolist(), replay["obs"][7]) == ([6], 0)


def test_a_nan_never_reaches_replay():
    model = DQN("MlpPolicy", Clock(), **REPLAY)
    with pytest.raises(NonFiniteError, match=r"At step 7.*a reward"):
        model.learn(100, At(7, lambda self: self.locals["rewards"].fill(np.nan)))
    assert stored(model)["reward"][:8].tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


def test_calls_shorter_than_train_freq_still_learn_with_fresh_noise():
    model = DQN("MlpPolicy", env := Clock(), exploration_final_eps=1.0, **REPLAY)
    for _ in range(41):
        before = weights(model)
        model.learn(100, stop_at(1), reset_num_timesteps=False)
    assert weights(model) != before
    assert model._n_updates in (6, 7)  # One for every four steps after the warm-up of 16.
    assert len({tuple(env.actions[at : at + 4]) for at in range(0, 40, 4)} - {(0,) * 4, (1,) * 4})


def test_a_buffer_that_was_saved_within_a_rollout_wraps_round_in_order():
    DQN("MlpPolicy", env := Clock(), **REPLAY).learn(100, stop_at(6)).save_replay_buffer("six")
    model = DQN("MlpPolicy", env, **REPLAY)
    model.load_replay_buffer("six")
    rewards = stored(model.learn(200))["reward"]
    assert rewards.tolist() == [*range(201, 207), *range(7, 201)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [QRDQN, SAC])
def test_several_environments_with_n_step_returns_keep_their_steps(kind):
    actions = Box(-1.0, 1.0, (1,)) if kind is SAC else None
    envs = DummyVecEnv([lambda: Clock(actions=actions)] * 2)
    model = kind("MlpPolicy", envs, n_steps=3, train_freq=4, **REPLAY)
    for _ in range(5):
        model.learn(100, stop_at(3))  # Each call resets, two steps before the episodes end.
    model.save("model", include=["replay_buffer"])
    replay = stored(kind.load("model"))
    assert (model.replay_buffer.size(), replay["size"]) == (15, 30)
    assert replay["reward"][:30].tolist() == np.repeat(np.arange(1, 16), 2).tolist()
    assert replay["truncated"][:24].tolist() == [0, 0, 0, 0, 1, 1] * 4


@pytest.mark.slow
def test_replay_of_images_keeps_its_steps():
    class Pictures(Clock):
        observation_space = Box(0, 255, (36, 36, 1), np.uint8)

        def observe(self):
            return np.full((36, 36, 1), self.time, np.uint8)

    model = DQN("CnnPolicy", Pictures(), buffer_size=40, learning_starts=99, batch_size=2, seed=0)
    for _ in range(3):
        model.learn(100, stop_at(3))
    replay = stored(model)
    steps = np.flatnonzero(replay["is_step"])
    assert replay["reward"][steps].tolist() == list(range(1, 10))
    assert replay["obs"][steps + 1, 0, 0].tolist() == [1, 2, 3] * 3
    assert model.replay_buffer.size() == 9


def test_ppo_drops_a_partial_rollout_as_stable_baselines3_does():
    model = PPO("MlpPolicy", env := Clock(), **SMALL)
    before = weights(model)
    for step in (15, 16, 15):
        model.learn(100, stop_at(step), reset_num_timesteps=False)
    assert (weights(model), model.num_timesteps, model._n_updates) == (before, 46, 0)
    assert env.actions[:15] != env.actions[31:]
    assert model.learn(1, reset_num_timesteps=False).num_timesteps == 62
    assert model._n_updates == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_inside_an_update_leaves_that_update_in_the_model(number, monkeypatch):
    expected = weights(PPO("MlpPolicy", Clock(), **SMALL).learn(16))
    update = HostCollector.update

    def interrupted(*args):
        result = update(*args)  # The old weights are gone, and the new ones not yet kept.
        for _ in range(2):
            signal.raise_signal(number)
        return result

    monkeypatch.setattr(HostCollector, "update", interrupted)
    model = PPO("MlpPolicy", Clock(), **SMALL)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.learn(100)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGUSR1, usual)
    model.save("model")
    assert weights(PPO.load("model")) == expected


def test_a_second_ctrl_c_gets_out_of_an_environments_own_code():
    class Stuck(Clock):
        def action_masks(self):
            if len(self.actions) == 2:
                ctrl_c(2)
                raise AssertionError("This would have hung.")
            return [True, True]

    with pytest.raises(KeyboardInterrupt) as caught:
        PPO("MlpPolicy", Stuck(), n_steps=4, batch_size=4, **NET).learn(100)
    assert not isinstance(caught.value.__context__, AssertionError)

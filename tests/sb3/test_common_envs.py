"""Batches of environments, their wrappers, and monitor files."""

import json
import os
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import results_plotter
from vibe_rl.sb3.common.env_checker import check_env
from vibe_rl.sb3.common.env_util import make_vec_env
from vibe_rl.sb3.common.monitor import Monitor, get_monitor_files, load_results
from vibe_rl.sb3.common.utils import get_linear_fn, set_random_seed
from vibe_rl.sb3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    sync_envs_normalization,
    unwrap_vec_normalize,
)
from vibe_rl.sb3.common.vec_env.convert import as_vec_env


def counter(length=3, cut=False):
    """Built in a function, so that a worker gets the class itself and imports no test."""

    class Counter(gymnasium.Env):
        """Reuses its observation and its info, as some environments do."""

        action_space = spaces.Discrete(2)
        observation_space = spaces.Dict(
            x=spaces.Box(0, 9, (1,)), rest=spaces.Tuple([spaces.Discrete(9)])
        )

        def __init__(self):
            self.gain, self.info = 1.0, {}
            self.obs = {"x": np.zeros(1, np.float32), "rest": (0,)}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.time = 0
            return self.observed(), {"seed": seed, "options": options}

        def step(self, action):
            self.time += 1
            self.info["time"] = self.time
            end = self.time == length
            return self.observed(), self.gain, end and not cut, end and cut, self.info

        def observed(self):
            self.obs["x"][0], self.obs["rest"] = self.time, (self.time,)
            return self.obs

        def run(self, function):
            return function()

        def close(self):
            Path(f"closed-{length}").touch()

    return Counter


def play(env, steps):
    env.reset()
    return [env.step(np.zeros(env.num_envs, int)) for _ in range(steps)]


@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_a_batch_steps_resets_and_reaches_its_environments(kind):
    short, long = counter(2), counter(3, cut=True)
    env = kind([lambda: Monitor(short()), lambda: Monitor(long())])
    assert env.seed(7) == [7, 8]
    env.set_options({"level": 1})
    assert env.reset()["x"].tolist() == [[0], [0]]
    assert env.reset_infos[1] == {"seed": 8, "options": {"level": 1}}
    env.set_attr("gain", 5.0, indices=1)
    obs, rewards, dones, infos = zip(*(env.step([0, 0]) for _ in range(3)), strict=True)

    assert [each["x"][:, 0].tolist() for each in obs] == [[1, 1], [0, 2], [1, 0]]
    assert obs[2]["rest"][0].tolist() == [1, 0]
    assert rewards[0].tolist() == [1, 5]
    assert np.array(dones).tolist() == [[False, False], [True, False], [False, True]]
    assert infos[0][0] == infos[2][0] == {"time": 1, "TimeLimit.truncated": False}
    assert infos[1][0]["terminal_observation"]["x"] == [2]
    assert not infos[1][0]["TimeLimit.truncated"] and infos[2][1]["TimeLimit.truncated"]
    assert (infos[2][1]["episode"]["r"], infos[2][1]["episode"]["l"]) == (15, 3)
    assert env.reset_infos == [{"seed": None, "options": None}] * 2

    assert env.get_attr("gain", [1, 0, 1]) == [5, 1, 5]
    assert env.has_attr("gain") and not env.has_attr("loss")
    assert env.env_is_wrapped(Monitor) == [True, True]
    with pytest.raises(AttributeError):
        env.get_attr("loss")
    with pytest.raises(ZeroDivisionError) as caught:
        env.env_method("run", lambda: 1 / 0)
    assert env.env_method("get_episode_rewards") == [[2], [15]]
    with pytest.raises(UsageError, match="list of 2 actions"):
        env.step(0)
    if kind is SubprocVecEnv:
        assert "in run" in caught.value.__notes__[0]
        assert env.env_method("run", lambda: "jax" in sys.modules) == [False, False]
        with pytest.raises(RuntimeError, match="environment 0 has died"):
            env.env_method("run", lambda: os._exit(1), indices=0)
    env.close()
    assert Path("closed-3").exists()


def test_make_vec_env_seeds_each_environment_and_monitors_under_the_wrapper():
    env = make_vec_env(
        "CartPole-v1",
        n_envs=2,
        seed=3,
        monitor_dir="logs",
        env_kwargs={"max_episode_steps": 2},
        wrapper_class=gymnasium.wrappers.TransformReward,
        wrapper_kwargs={"func": lambda reward: 10 * reward},
    )
    starts = [gymnasium.make("CartPole-v1").reset(seed=seed)[0] for seed in (3, 4)]
    np.testing.assert_array_equal(env.reset(), starts)
    _, rewards, _, infos = play(env, 2)[-1]
    assert (rewards[0], infos[0]["episode"]["r"]) == (10, 2)
    assert get_monitor_files("logs") == ["logs/0.monitor.csv", "logs/1.monitor.csv"]


def test_an_unseeded_batch_follows_the_global_seed():
    def start():
        set_random_seed(5)
        return make_vec_env("CartPole-v1").reset()

    np.testing.assert_array_equal(start(), start())


def test_rendering_tiles_the_pictures_and_needs_no_screen():
    class Painted(counter()):
        render_mode = "rgb_array"

        def render(self):
            return np.ones((2, 3, 3), np.uint8)

    env = VecNormalize(DummyVecEnv([Painted] * 3))
    assert env.render().shape == (4, 6, 3) and env.render("rgb_array").sum() == 3 * 18
    with pytest.warns(UserWarning, match="cannot open a window") as caught:
        assert env.render("human") is env.render("human") is None
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="render_mode is None"):
        DummyVecEnv([counter()]).render()


def test_as_vec_env_monitors_once_and_leaves_a_batch_alone():
    env = as_vec_env("CartPole-v1")
    assert env.env_is_wrapped(Monitor) == [True] and env.render_mode == "rgb_array"
    assert as_vec_env(env) is env
    monitored = gymnasium.Wrapper(Monitor(counter()()))
    assert as_vec_env(monitored).envs == [monitored]


def test_an_id_whose_class_takes_no_render_mode(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Counter-v0", counter())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert as_vec_env(spec.id).render_mode is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda env: DummyVecEnv([env]), "list of functions"),
        (lambda env: DummyVecEnv([lambda: env] * 2), "the same environment"),
        (lambda env: VecNormalize(env), "wraps a VecEnv"),
        (lambda env: make_vec_env(env), "needs an id"),
        (lambda env: make_vec_env("CartPole-v1", 0), "n_envs"),
        (lambda env: make_vec_env("CartPol-v1"), "CartPole-v1"),
        (lambda env: as_vec_env(type(env)), "Call it"),
        (lambda env: as_vec_env(gymnasium.make_vec("CartPole-v1")), "make_vec_env"),
        (lambda env: play(as_vec_env(Monitor(env, info_keywords=["cost"])), 3), "'cost'"),
        (lambda env: VecFrameStack(as_vec_env(env), 0), "n_stack"),
        (lambda env: VecFrameStack(as_vec_env("FrozenLake-v1"), 2), "needs a Box"),
        (lambda env: load_results("nowhere"), "no \\*monitor.csv"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(counter()())


def test_a_wrapper_passes_on_what_it_does_not_override():
    class Doubled(VecEnvWrapper):
        def step_wait(self):
            obs, rewards, dones, infos = self.venv.step_wait()
            return obs, 2 * rewards, dones, infos

    inner = DummyVecEnv([counter()])
    env = VecMonitor(Doubled(inner), "all", info_keywords=("time",))
    assert play(env, 6)[-1][3][0]["episode"]["r"] == 6
    assert env.envs is inner.envs and env.reset_infos is inner.reset_infos
    assert load_results(".")["time"].tolist() == [3, 3]


def test_frames_stack_within_an_episode():
    env = VecFrameStack(DummyVecEnv([counter(3)]), 2)
    steps = play(env, 4)
    assert [obs["x"][0].tolist() for obs, *_ in steps] == [[0, 1], [1, 2], [0, 0], [0, 1]]
    last = steps[2][3][0]["terminal_observation"]
    assert (last["x"].tolist(), last["rest"]) == ([2, 3], (3,))
    assert env.observation_space.contains(last)


@pytest.mark.parametrize(("shape", "stacked"), [((8, 8, 3), (8, 8, 6)), ((3, 8, 8), (6, 8, 8))])
def test_images_stack_along_their_channels(shape, stacked):
    space = spaces.Box(0, 255, shape, np.uint8)
    env = gymnasium.wrappers.TransformObservation(
        counter()(), lambda obs: np.full(shape, obs["x"][0], np.uint8), space
    )
    obs = play(VecFrameStack(as_vec_env(env), 2), 2)[-1][0][0]
    assert (obs.shape, obs[0, 0, 0], obs[-1, -1, -1]) == (stacked, 1, 2)


def test_vec_normalize_carries_settings_and_changes_nothing():
    env = VecNormalize(DummyVecEnv([counter()]), norm_reward=False, gamma=0.9)
    obs, rewards, *_ = play(env, 2)[-1]
    assert obs["x"] == env.get_original_obs()["x"] == env.normalize_obs(obs)["x"] == 2
    assert rewards == env.get_original_reward() == 1
    env.save("saved/stats.pkl")
    loaded = VecNormalize.load("saved/stats.pkl", env.venv)
    assert (loaded.norm_obs, loaded.norm_reward, loaded.gamma) == (True, False, 0.9)
    assert unwrap_vec_normalize(VecMonitor(loaded)) is loaded
    assert unwrap_vec_normalize(env.venv) is None
    loaded.obs_rms = env.obs_rms
    assert loaded.obs_rms["x"].count == pytest.approx(3, abs=0.01)
    with pytest.warns(UserWarning, match="norm_obs_keys"):
        VecNormalize(env.venv, norm_obs_keys=[])


def test_vec_normalize_refuses_other_files():
    env = VecNormalize(DummyVecEnv([counter()]))
    env.save("file")
    good = json.loads(Path("file").read_text())
    for content, message in [
        (pickle.dumps({}), "is a pickle"),
        (b"[" * 10_000, "not written by"),
        (json.dumps(good | {"format_version": 2}).encode(), "version 2"),
        (json.dumps(good | {"gamma": "high"}).encode(), "no valid gamma"),
    ]:
        Path("file").write_bytes(content)
        with pytest.raises(UsageError, match=message):
            VecNormalize.load("file", env.venv)


def test_a_wrapper_that_really_normalises_is_announced_and_kept_in_step():
    class Theirs(VecEnvWrapper):
        def normalize_obs(self, obs): ...

    training, scoring = (Theirs(DummyVecEnv([counter()])) for _ in range(2))
    training.obs_rms = [3]
    with pytest.warns(UserWarning, match="not saved"):
        assert unwrap_vec_normalize(as_vec_env(training)) is None
    sync_envs_normalization(training, scoring)
    assert scoring.obs_rms == [3]


@pytest.mark.parametrize("has_pandas", [True, False])
def test_monitor_files_are_read_in_the_order_of_their_episodes(has_pandas, monkeypatch):
    if has_pandas:
        pytest.importorskip("pandas")
    else:
        monkeypatch.setitem(sys.modules, "pandas", None)
    first, second = Monitor(counter(2)(), "logs/a"), Monitor(counter(3)(), "logs/")
    assert len(results_plotter.ts2xy(load_results("logs"), "timesteps")[0]) == 0
    play(DummyVecEnv([lambda: first, lambda: second]), 4)
    play(as_vec_env(Monitor(counter(1)(), "logs/a", override_existing=False)), 1)
    with Path("logs/monitor.csv").open("a") as file:
        file.write("7.0,")
    results = load_results("logs")
    assert results.r.tolist() == results["l"].tolist() == [2, 3, 2, 1]
    assert results_plotter.ts2xy(results, results_plotter.X_TIMESTEPS)[0].tolist() == [2, 5, 7, 8]
    assert (first.get_episode_lengths(), first.get_total_steps()) == ([2, 2], 4)
    Path("logs/b.monitor.csv").write_text("r,l,t\n")
    with pytest.raises(UsageError, match=r"b\.monitor\.csv is not as Monitor writes it"):
        load_results("logs")


def test_plot_results_draws_episodes_and_their_mean():
    from matplotlib import pyplot

    play(make_vec_env(counter(1), monitor_dir="logs"), 120)
    results_plotter.plot_results(["logs"], 110.0, results_plotter.X_TIMESTEPS, "Counting")
    axes = pyplot.gca()
    assert len(axes.collections[0].get_offsets()) == 110
    assert axes.lines[0].get_xydata().tolist() == [[x, 1] for x in range(100, 111)]
    pyplot.close()


def test_check_env_leaves_a_good_environment_open_and_names_a_fault():
    check_env(counter()())
    assert not Path("closed-3").exists()
    with pytest.raises(AssertionError, match="step 9"):
        check_env(counter(12)())


def test_linear_schedule():
    schedule = get_linear_fn(1.0, 0.2, 0.5)
    assert [schedule(left) for left in (1, 0.75, 0.5, 0)] == pytest.approx([1, 0.6, 0.2, 0.2])

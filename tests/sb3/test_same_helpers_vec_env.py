"""Batches of environments, their wrappers and monitors, beside Stable-Baselines3's."""

import gc
import os
import pickle
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from both import assert_same, on_both, played
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import vec_env
from vibe_rl.sb3.common.env_util import make_vec_env

VECTOR, IMAGE = Box(-1, 1, (3,)), Box(0, 255, (6, 5, 3), np.uint8)
MIXED = Dict(vec=VECTOR, img=IMAGE)


def noise(space=VECTOR, reward=None):
    """Built in a function, so that a worker gets the class itself and imports no test."""

    class Noise(gymnasium.Env):
        observation_space, action_space, render_mode = space, Box(-1, 1, (1,)), "rgb_array"
        metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.time = 0
            return self.observe(), {"seed": seed, "options": options}

        def step(self, action):
            self.time += 1
            paid = float(action[0]) if reward is None else reward
            ends = self.np_random.random() < 0.3
            return self.observe(), paid, ends, self.time == 3, {"time": self.time}

        def observe(self):
            space.seed(int(self.np_random.integers(1000)))
            return space.sample()

        def render(self):
            return np.full((15, 17, 3), 60 * self.time, np.uint8)

        def later(self, by, times=1):
            return self.time + by * times

    return Noise


def steps_of(env, count=12):
    actions = np.linspace(-1, 1, count * env.num_envs, dtype=np.float32)
    results = [env.observation_space, env.seed(5), env.reset()]
    for row in actions.reshape(count, -1, 1):
        results.append(pickle.loads(pickle.dumps(env.step(row))))  # Theirs reuse some arrays.
    return results


def everything_of(kind, space):
    def play(library):
        monitor = library("monitor").Monitor
        env = getattr(library("vec_env"), kind)([noise(space)] * 2)
        env.set_options([{"a": 1}, {}])
        results = [steps_of(env), list(env.reset_infos), env.render(), env.get_images()]
        results += [env.reset(), list(env.reset_infos), env.render_mode, env.num_envs]
        env.set_attr("time", 7, 1)
        results += [env.get_attr("time", indices) for indices in (None, 0, [1, 0])]
        results += [env.env_method("later", 2, indices=[1], times=3), env.env_is_wrapped(monitor)]
        results += [env.has_attr("time"), env.has_attr("nothing"), env.unwrapped is env]
        env.close()
        return results

    return on_both(play)


@pytest.mark.parametrize("space", [VECTOR, Discrete(5), MIXED, Tuple([MultiBinary(2), VECTOR])])
def test_dummy_vec_env(space):
    assert_same(*everything_of("DummyVecEnv", space))


@pytest.mark.slow
def test_subproc_vec_env():
    theirs, ours = everything_of("SubprocVecEnv", MIXED)
    # There, its rewards are float64, unlike those of its DummyVecEnv.
    theirs[0][3:] = [(a, b.astype(np.float32), *rest) for a, b, *rest in theirs[0][3:]]
    assert_same(theirs, ours)


@pytest.mark.parametrize(
    ("name", "space", "arguments"),
    [
        ("VecFrameStack", VECTOR, [3]),
        ("VecFrameStack", IMAGE, [2, "first"]),
        ("VecFrameStack", Box(0, 255, (2, 6, 5), np.uint8), [2]),
        ("VecFrameStack", MIXED, [4, {"vec": None, "img": "last"}]),
        ("VecTransposeImage", IMAGE, []),
        ("VecTransposeImage", MIXED, []),
        ("VecTransposeImage", MIXED, [True]),
        ("VecExtractDictObs", MIXED, ["img"]),
        ("VecCheckNan", MIXED, [True]),
        ("VecMonitor", VECTOR, [None, ("time",)]),
    ],
)
def test_each_wrapper(name, space, arguments):
    def play(library):
        module = library("vec_env")
        env = getattr(module, name)(module.DummyVecEnv([noise(space)] * 3), *arguments)
        return steps_of(env), env.buf_dones, module.is_vecenv_wrapped(env, module.VecMonitor)

    assert_same(*on_both(play))


def test_their_wrappers_take_our_batches():
    theirs = pytest.importorskip("stable_baselines3.common.vec_env")
    inner = vec_env.DummyVecEnv([noise()])
    env = theirs.VecFrameStack(vec_env.VecMonitor(inner), 2)
    assert env.reset().shape == (1, 6) and env.envs is inner.envs


def test_stacked_observations():
    def play(library):
        stack = library("vec_env").StackedObservations(2, 3, VECTOR)
        first = stack.reset(np.ones((2, 3), np.float32)).copy()
        infos = [{"terminal_observation": np.full(3, 0.5, np.float32)}, {}]
        second = stack.update(np.full((2, 3), -1, np.float32), np.array([True, False]), infos)
        ways = [stack.compute_stacking(2, IMAGE, order) for order in (None, "first", "last")]
        return first, second, stack.stacked_obs, stack.stacked_shape, ways

    assert_same(*on_both(play))


@pytest.mark.parametrize(
    ("reward", "action", "found"),
    [(np.inf, 0, "found inf in rewards"), (0, np.nan, "found nan in actions")],
)
def test_vec_check_nan_names_the_source(reward, action, found):
    def play(library):
        module, counts = library("vec_env"), []
        for options in ({}, {"warn_once": False}, {"raise_exception": True}):
            env = module.VecCheckNan(module.DummyVecEnv([noise(reward=reward)]), **options)
            env.reset()
            raises = "raise_exception" in options
            expect = pytest.raises(ValueError, match=found) if raises else pytest.warns(match=found)
            with expect as caught:
                for _ in range(3):
                    env.step(np.array([[action]]))
            counts.append(raises or len(caught))
        return counts

    assert on_both(play) == [[1, 3, True]] * 2


def test_infinities_pass_if_they_are_not_checked():
    env = vec_env.VecCheckNan(vec_env.DummyVecEnv([noise(reward=np.inf)]), True, check_inf=False)
    assert steps_of(env)[-1][1] == np.inf


def test_monitors_and_their_files():
    def play(library):
        module = library("monitor")
        folder = module.__name__
        env = module.Monitor(noise()(), f"{folder}/a", info_keywords=("time",))
        results = [played(env), env.get_episode_rewards(), env.get_episode_lengths()]
        env.close()
        table = module.load_results(folder)
        plotter = library("results_plotter")
        curves = [plotter.ts2xy(table, axis) for axis in plotter.POSSIBLE_X_AXES[:2]]
        smooth = (
            plotter.window_func(*curves[0], 3, np.mean),
            plotter.rolling_window(curves[0][1], 2),
        )
        names = [Path(name).name for name in module.get_monitor_files(folder)]
        return results, env.get_total_steps(), table.to_dict("list"), curves, smooth, names

    assert_same(*on_both(play))


def test_make_vec_env_and_evaluate_policy():
    class Left:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.zeros(len(observation), int), state

    def play(library):
        env = library("env_util").make_vec_env("CartPole-v1", 3, seed=4, start_index=2)
        scores = library("evaluation").evaluate_policy(Left(), env, 7, return_episode_rewards=True)
        return scores, [each.action_space.sample() for each in env.envs], env.reset()

    assert_same(*on_both(play))


def test_flat_observations_and_the_cloudpickle_wrapper():
    def play(library):
        util, pair = library("vec_env.util"), Tuple([VECTOR, Discrete(2)])
        wrapper = pickle.loads(pickle.dumps(library("vec_env").CloudpickleWrapper(lambda: 3)))
        infos = [util.obs_space_info(space) for space in (VECTOR, MIXED, pair)]
        return infos, util.dict_to_obs(pair, {1: "b", 0: "a"}), wrapper.var()

    assert_same(*on_both(play))


def test_videos_start_at_the_trigger_and_none_is_lost():
    imageio = pytest.importorskip("imageio.v2")

    def recorder(folder):
        inner = vec_env.DummyVecEnv([noise()] * 2)
        env = vec_env.VecVideoRecorder(inner, folder, lambda step: step % 10 == 0, 4, "film")
        steps_of(env, 12)
        return env

    forks = []
    os.register_at_fork(before=lambda: forks.append(1))
    recorder("closed").close()
    recorder("dropped")
    gc.collect()
    assert not forks  # One would hang a model whose weights are still being drawn.
    for folder in ("closed", "dropped"):
        films = {path.name: imageio.mimread(path) for path in Path(folder).iterdir()}
        assert {name: np.shape(frames) for name, frames in films.items()} == {
            "film-step-0-to-step-4.mp4": (5, 30, 18, 3),
            "film-step-10-to-step-14.mp4": (3, 30, 18, 3),
        }
        first, second = films["film-step-0-to-step-4.mp4"][:2]
        assert first.max() < 9 and second.max() == pytest.approx(60, abs=9)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("VecTransposeImage", [], "needs images of bytes"),
        ("VecExtractDictObs", ["img"], "needs a Dict with the key 'img'"),
        ("VecVideoRecorder", ["films", 0], "must be a function"),
        ("VecVideoRecorder", ["films", bool, -1], "video_length must be"),
    ],
)
def test_wrong_arguments_are_refused(name, arguments, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        getattr(vec_env, name)(make_vec_env("CartPole-v1"), *arguments)
    assert not Path("films").exists()


def test_a_video_needs_pictures():
    env = vec_env.DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])
    with pytest.raises(UsageError, match='render_mode="rgb_array"'):
        vec_env.VecVideoRecorder(env, "films", bool)

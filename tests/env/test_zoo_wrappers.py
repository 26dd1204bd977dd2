"""Zoo's wrappers and ids, and the paths of other projects that lead to them."""

import importlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from both import assert_same, on_both, played
from vibe_rl.cli import main
from vibe_rl.env import user_modules
from vibe_rl.env.recipe import Recipe, import_wrappers
from vibe_rl.env.wrapper_text import wrapper_texts
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import zoo_wrappers as zoo
from vibe_rl.sb3.common.env_util import make_vec_env

ID = "MountainCar-v0"
NAMED = """
import sys
from vibe_rl.env.recipe import Recipe, import_wrappers

import_wrappers(sys.argv[1:])
env = Recipe("gymnasium:Pendulum-v1", {}, sys.argv[1:]).make()[0]()
assert env.reset()[0].shape == (10,) and env.spec.max_episode_steps == 9
assert not {"rl_zoo3", "sb3_contrib", "stable_baselines3", "torch"} & set(sys.modules)
"""


class Echo(gymnasium.Env):
    """Shows the time and the action, pays the time, and ends after five steps."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0, 7]), {}

    def step(self, action):
        self.time += 1
        info = {"is_success": action[0] > 0}
        return np.float32([self.time, *action]), self.time, self.time == 5, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1


def in_dict(env):
    space = Dict(observation=env.observation_space, goal=env.observation_space)
    return gymnasium.wrappers.TransformObservation(env, lambda x: dict.fromkeys(space, x), space)


def steps(env, *actions):
    """Observations, rewards and the two flags. An earlier episode must leave no trace."""
    env.reset()
    env.step(np.float32([1]))
    env.reset()
    results = [env.step(np.float32([action]))[:4] for action in actions]
    assert all(result[0] in env.observation_space for result in results)
    return [np.array(column).tolist() for column in zip(*results, strict=True)]


def test_frames_are_skipped_and_rewards_delayed():
    assert steps(zoo.FrameSkip(Echo(), 3), 0, 1)[:3] == [[[3, 0], [5, 1]], [6, 9], [False, True]]
    assert steps(zoo.DelayedRewardWrapper(Echo(), 2), *[0] * 5)[1] == [0, 3, 0, 7, 5]


def test_a_history_holds_observations_and_then_actions():
    expected = [[0, 7, 1, 0.5, 0, 0.5], [1, 0.5, 2, -1, 0.5, -1]]
    env = zoo.HistoryWrapper(Echo())
    assert steps(env, 0.5, -1)[0] == expected and env.reset()[0].tolist() == [0, 0, 0, 7, 0, 0]
    assert env.observation_space.high.tolist() == [9, 9, 9, 9, 1, 1]
    seen = steps(zoo.HistoryWrapperObsDict(in_dict(Echo())), 0.5, -1)[0]
    assert [obs["observation"].tolist() for obs in seen] == expected
    assert seen[1]["goal"].tolist() == [2, -1]


def test_actions_are_smoothed_or_disturbed():
    assert steps(zoo.ActionSmoothingWrapper(Echo(), 0.75), 1, 1)[0] == [[1, 0.25], [2, 0.4375]]
    np.random.seed(0)
    noisy = np.array([steps(zoo.ActionNoiseWrapper(Echo(), 0.2), 0, 1)[0] for _ in range(200)])
    assert noisy[:, 0, 1].std() == pytest.approx(0.2, rel=0.2) and noisy[:, 1, 1].max() == 1


def test_successes_in_a_row_truncate():
    env = zoo.TruncatedOnSuccessWrapper(gymnasium.Wrapper(Echo()), 10, 2)
    assert steps(env, 1, 0, 1, 1)[1::2] == [[11, 12, 13, 14], [False, False, False, True]]
    assert env.compute_reward(0, 0, {}) == 9


def test_pictures_are_resized_as_by_gymnasium():
    pytest.importorskip("cv2")
    wrappers = gymnasium.wrappers.ResizeObservation, zoo.YAMLCompatResizeObservation
    envs = [wrap(gymnasium.make("vibe_rl/PixelGridWorld-v0"), (15, 27)) for wrap in wrappers]
    assert_same(*(played(env, 3) for env in envs), atol=1)


@pytest.mark.parametrize("arguments", [[], [20], [20, True]])
@pytest.mark.parametrize("make", [Echo, lambda: in_dict(Echo()), lambda: gymnasium.make(ID)])
def test_the_time_feature_is_sb3_contribs(make, arguments):
    def play(library):
        return played(library("wrappers").TimeFeatureWrapper(make(), *arguments))

    assert_same(*on_both(play, "sb3_contrib"))


def test_wrappers_know_the_limit_and_the_velocities_of_a_built_in_environment():
    names = "rl_zoo3.wrappers.MaskVelocityWrapper", "rl_zoo3.wrappers.TimeFeatureWrapper"
    obs = played(Recipe(ID, {}, names).make()[0](), 2)[-1][0]
    assert obs[0] and obs[1:].tolist() == [0, np.float32(1 - 2 / 200)]


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("FrameSkip(0)", "skip must be a whole number, 1 or more"),
        ("FrameSkips", "Did you mean FrameSkip"),
        ("HistoryWrapper", "needs actions in a Box with one axis"),
        ("HistoryWrapperObsDict", 'needs a Dict with "observation"'),
        ("ActionNoiseWrapper", "needs actions in a Box"),
        ("TruncatedOnSuccessWrapper('a')", "reward_offset"),
        ("YAMLCompatResizeObservation([8, 8])", "needs a picture"),
        ("MaskVelocityWrapper", "this environment's id is Acrobot-v1"),
    ],
)
def test_a_wrong_wrapper_is_refused(wrapper, message):
    with pytest.raises(UsageError, match=message):
        Recipe("gymnasium:Acrobot-v1", {}, (f"rl_zoo3.wrappers.{wrapper}",)).make()[0]()


def test_other_projects_paths_need_none_of_their_packages():
    names = [
        "gymnasium.wrappers.time_limit.TimeLimit(9)",
        "stable_baselines3.common.monitor.Monitor",
    ]
    names += ["sb3_contrib.common.wrappers.TimeFeatureWrapper", "rl_zoo3.wrappers.HistoryWrapper"]
    done = subprocess.run([sys.executable, "-c", NAMED, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("named", ["by a file", "by --import", "as a class"])
def test_a_users_own_zoo_is_used_only_if_asked_for(named, monkeypatch, request):
    Path("rl_zoo3").mkdir()
    Path("rl_zoo3/__init__.py").write_text("from rl_zoo3 import wrappers")
    Path("rl_zoo3/wrappers.py").write_text("import gymnasium as g\nclass FrameSkip(g.Wrapper): ...")
    monkeypatch.syspath_prepend(Path.cwd())
    own = importlib.import_module("rl_zoo3").wrappers.FrameSkip
    for module in ("rl_zoo3", "rl_zoo3.wrappers"):
        request.addfinalizer(lambda module=module: user_modules.foreign_modules.discard(module))
        request.addfinalizer(lambda module=module: sys.modules.pop(module))
    if named == "by --import":
        user_modules.import_user_module("rl_zoo3", "--import")
    texts = wrapper_texts(own if named == "as a class" else "rl_zoo3.wrappers.FrameSkip", "x")
    import_wrappers(texts)
    env = Recipe("Taxi-v4", {}, texts).make()[0]()
    assert type(env) is (zoo.FrameSkip if named == "by a file" else own)


@pytest.mark.parametrize(("env_id", "hidden"), zoo.MaskVelocityWrapper.velocity_indices.items())
def test_an_id_without_velocities_is_gymnasiums_inside_the_mask(env_id, hidden):
    factory, _ = Recipe(env_id.replace("-v", "NoVel-v")).make()
    masked, plain = pickle.loads(pickle.dumps(factory))(), gymnasium.make(env_id)
    expected = played(plain, 3)[-1][0]
    assert expected[hidden].all() and masked.spec.max_episode_steps == plain.spec.max_episode_steps
    expected[hidden] = 0
    assert_same(expected, played(masked, 3)[-1][0])


def test_a_users_id_without_velocities_comes_first(monkeypatch):
    env_id = "CartPoleNoVel-v1"
    assert not make_vec_env(env_id, 2).reset()[:, 1::2].any()
    own = gymnasium.envs.registration.EnvSpec(env_id, Echo)
    monkeypatch.setitem(gymnasium.registry, env_id, own)
    for env in (make_vec_env(env_id).envs[0], Recipe(env_id).make()[0]()):
        assert type(env.unwrapped) is Echo


@pytest.mark.slow
def test_a_run_without_velocities_uses_workers_resumes_and_evaluates(capsys):
    words = ["--env-id", "CartPoleNoVel-v1", "--env-wrappers", "rl_zoo3.wrappers.FrameSkip(2)"]
    words += ["--runner.env_processes", "2", "--run-dir", "run"]
    words += ["--runner.no-plot", "--runner.eval_every", "0", "--runner.eval_episodes", "2"]
    assert not main(["train", "a2c", *words, "--runner.total_timesteps", "64"])
    assert not main(["resume", "run", "--runner.total_timesteps", "128"])
    assert not main(["check", "CartPoleNoVel-v1", "--steps", "30"])
    capsys.readouterr()
    assert not main(["eval", "run", "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] >= 8

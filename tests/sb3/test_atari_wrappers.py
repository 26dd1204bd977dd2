"""The Atari wrappers, beside Stable-Baselines3's on real games."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from both import assert_same, on_both, played
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import atari_wrappers
from vibe_rl.sb3.common.env_util import make_atari_env, make_vec_env
from vibe_rl.sb3.common.resizing import resized

SCRIPT = """
import sys
sys.modules["cv2"] = None
from vibe_rl.sb3 import SubprocVecEnv, make_atari_env, make_vec_env

assert make_vec_env("ALE/Pong-v5").reset().shape == (1, 210, 160, 3)
assert make_atari_env("Pong-v4", vec_env_cls=SubprocVecEnv).reset().shape == (1, 84, 84, 1)
"""


def breakout():
    pytest.importorskip("ale_py")
    return gymnasium.make("BreakoutNoFrameskip-v4", max_num_frames_per_episode=330)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StickyActionEnv", [0.5]),
        ("NoopResetEnv", [5]),
        ("FireResetEnv", []),
        ("MaxAndSkipEnv", [1]),
        ("MaxAndSkipEnv", [8]),
        ("WarpFrame", [50, 70]),
        ("AtariWrapper", [0, 8, 42, False, False, 0.25]),
    ],
)
def test_each_wrapper_gives_the_same_steps(name, arguments):
    def play(library):
        return played(getattr(library("atari_wrappers"), name)(breakout(), *arguments), 45)

    assert_same(*on_both(play), atol=int(name in ("WarpFrame", "AtariWrapper")))


def test_whole_games_and_lost_lives_are_the_same():
    pytest.importorskip("ale_py")

    def play(library):
        env = library("env_util").make_atari_env("BreakoutNoFrameskip-v4", seed=3)
        results = [env.reset()]
        return results + [env.step([1]) for _ in range(260)]

    theirs, ours = on_both(play)
    assert_same(theirs, ours, atol=1)
    games = sum("episode" in step[3][0] for step in ours[1:])
    assert sum(step[2][0] for step in ours[1:]) > games > 0


@pytest.mark.parametrize("size", [(84, 84), (105, 80), (7, 150), (210, 160), (421, 333)])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_resizing_is_opencvs_to_within_rounding(size, channels):
    cv2 = pytest.importorskip("cv2")
    image = np.random.default_rng(0).integers(0, 256, (210, 160, *channels), np.uint8)
    expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
    assert_same(expected, resized(image, *size), atol=1)


def test_rewards_become_their_signs():
    clipped = atari_wrappers.ClipRewardEnv(gymnasium.make("Taxi-v4"))
    assert [clipped.reward(x) for x in (-10, 0, 0.2)] == [-1, 0, 1]


@pytest.mark.parametrize("name", ["AtariWrapper", "EpisodicLifeEnv", "NoopResetEnv", "WarpFrame"])
def test_another_environment_is_refused(name):
    with pytest.raises(UsageError, match=f"{name} needs"):
        getattr(atari_wrappers, name)(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("make", [make_atari_env, make_vec_env])
def test_a_missing_ale_gives_the_install_command(make, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gymnasium.registry, "ALE/Pong-v5", raising=False)
    with pytest.raises(UsageError, match=r"pip install '\.\[atari\]'"):
        make("ALE/Pong-v5")


@pytest.mark.slow
def test_a_script_needs_neither_opencv_nor_to_import_ale():
    pytest.importorskip("ale_py")
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""Atari and EnvPool, against the suites' own steps."""

import contextlib
import importlib
import json
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vibe_rl
from runs import column, train
from toys import small
from vibe_rl import extras
from vibe_rl.algorithms.base import state_shapes
from vibe_rl.algorithms.replay.base import replay_in
from vibe_rl.algorithms.replay.stacks import StackReplay
from vibe_rl.cli import main
from vibe_rl.configs import PRESETS
from vibe_rl.env import make
from vibe_rl.env.host.play import OpenEpisodes, play
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.suites import SUITES, suite_of
from vibe_rl.runner.collect.host_env import open_env
from vibe_rl.runner.plan import planned
from vibe_rl.types import Transition

SEEDS = [5, 6]
WRAPPED = [(), ("gymnasium.wrappers.OrderEnforcing",)]
TINY = {"cnn_channels": (2, 2), "cnn_features": 4}


def played(recipe, actions):
    """Our rollout of two environments under `actions` [T, 2], and its endings."""
    with contextlib.closing(open_env(*recipe.make())) as env:
        pool, rows = env.pool(2), iter(actions)
        episodes = OpenEpisodes(pool.reset(SEEDS), None, np.zeros(2), np.zeros(2, int))
        return play(pool, episodes, lambda *_: (next(rows), None), np.asarray, len(actions), [])[:2]


def assert_same(rollout, lane, theirs, actions, fields):
    """`theirs` is one environment that spends a step on each reset. It returns what it stepped."""
    obs, steps = theirs.reset(**fields)[0], []
    for time, action in enumerate(actions[:, lane : lane + 1]):
        np.testing.assert_array_equal(rollout.obs[time, lane], obs[0])
        obs, *outcome, info = theirs.step(action)
        np.testing.assert_array_equal(rollout.next_obs[time, lane], obs[0])
        steps.append([x[0] for x in (*outcome, info.get("lives", [0]))])
        if outcome[1][0] or outcome[2][0]:
            obs = theirs.step(action)[0]
    return map(np.array, zip(*steps, strict=True))


@pytest.mark.parametrize("wrappers", WRAPPED)
def test_envpool_steps_as_it_does_alone(wrappers):
    envpool = pytest.importorskip("envpool")
    actions = np.stack([np.ones(60, int), np.arange(60) % 2], axis=1)
    rollout, _ = played(Recipe("envpool:CartPole-v1", {"max_episode_steps": 15}, wrappers), actions)
    for lane, seed in enumerate(SEEDS):
        theirs = envpool.make_gymnasium("CartPole-v1", seed=[seed], max_episode_steps=15)
        reward, terminated, truncated, _ = assert_same(rollout, lane, theirs, actions, {})
        assert rollout.reward[:, lane].tolist() == reward.tolist()
        assert rollout.terminated[:, lane].tolist() == terminated.tolist()
        assert rollout.truncated[:, lane].tolist() == truncated.tolist()
    assert rollout.terminated[:, 0].any() and rollout.truncated[:, 1].any()


@pytest.mark.parametrize("wrappers", [WRAPPED[0], pytest.param(WRAPPED[1], marks=pytest.mark.slow)])
def test_atari_learns_from_lives_and_clipped_rewards_but_scores_whole_games(wrappers):
    ale = pytest.importorskip("ale_py")
    actions = np.stack([np.full(420, 3), np.zeros(420, int)], axis=1)
    options = {"max_num_frames_per_episode": 1600}
    rollout, endings = played(Recipe("ALE/Qbert-v5", options, wrappers), actions)
    scores = []
    for lane, seed in enumerate(SEEDS):
        options |= {"reward_clipping": False, "repeat_action_probability": 0.25}
        theirs = ale.AtariVectorEnv("qbert", 1, **options)
        found = assert_same(rollout, lane, theirs, actions, {"seed": seed})
        reward, terminated, truncated, lives = found
        lost = (np.diff(lives, prepend=lives[0]) < 0) & ~truncated
        assert rollout.reward[:, lane].tolist() == reward.clip(-1, 1).tolist()
        assert rollout.terminated[:, lane].tolist() == (terminated | lost).tolist()
        assert rollout.truncated[:, lane].tolist() == truncated.tolist()
        assert (terminated.any(), truncated.any()) == (lane == 0, lane == 1)
        scores.append(reward[: np.argmax(terminated | truncated) + 1].sum())
    assert [values["episode_return"] for _, values in endings] == scores
    assert scores[0] > rollout.reward[:, 0].sum() and rollout.terminated[:, 0].sum() > 1


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**31))
def test_a_stack_comes_back_whole_from_its_frames(seed):
    random, depth, steps = np.random.default_rng(seed), 3, 2
    blank, flag = np.zeros((depth, 1, 1), np.uint8), np.bool(False)
    item = Transition(blank, np.int32(0), np.float32(0), blank, flag, flag)
    replay, known, obs = StackReplay.create(item, 12, steps, 2), [], [None, None]

    def pushed(stack):
        return np.append(stack[1:], random.integers(4, size=(1, 1, 1), dtype=np.uint8) * 60, axis=0)

    def step(env):
        before = pushed(blank) if obs[env] is None else obs[env]
        ending = random.choice(["none", "life", "game", "limit"], p=[0.7, 0.1, 0.1, 0.1])
        after, flags = pushed(before), (ending in ("life", "game"), ending == "limit")
        obs[env] = None if ending in ("game", "limit") else after
        known.append(Transition(before, np.int32(len(known)), np.float32(0), after, *flags))
        return known[-1]

    for _ in range(9):
        rows = [step(env) for _ in range(steps) for env in range(2)]
        rollout = jax.tree.map(lambda *x: np.reshape(x, (steps, 2, *np.shape(x[0]))), *rows)
        replay, found, held = _added(replay, rollout)
        assert held.sum() >= min(len(known), 4)
        for at in np.flatnonzero(held):
            expected = known[found.action[at]]
            np.testing.assert_array_equal(found.obs[at], expected.obs)
            if not expected.terminated:
                np.testing.assert_array_equal(found.next_obs[at], expected.next_obs)


@jax.jit
def _added(replay, rollout):
    replay, slots = replay.add(rollout), jax.numpy.arange(replay.capacity)
    return replay, replay.get(slots)[0], replay.holds_step(slots)


def test_100_000_steps_of_atari_take_under_a_gigabyte():
    pytest.importorskip("ale_py")
    config = PRESETS["atari_dqn"][1]
    with planned(make(config.env_id), config.algo, config.runner) as plan:
        replay = replay_in(state_shapes(plan.agent))
    assert replay.capacity >= 100_000
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) < 0.71e9


@pytest.mark.slow
def test_an_atari_run_resumes_and_is_filmed():
    pytest.importorskip("ale_py")
    algo = small("dqn", **TINY, replay="prioritized", n_step=2)
    train("PongNoFrameskip-v4", algo, eval_max_steps=8, num_envs=2)
    assert not main(["resume", "run", "--runner.total_timesteps", "128"])
    assert np.isfinite(column(vibe_rl.metrics.read_metrics("run/logs/metrics.jsonl"), "loss")).all()
    assert not main(["eval", "run", "--video", "--env-kwargs", "max_num_frames_per_episode=80"])
    assert list(Path("run/videos").iterdir())


@pytest.mark.slow
def test_a_run_on_raw_frames_under_the_plain_id_stays_on_them(capsys):
    """The first release gave those, once `ale_py` was imported."""
    pytest.importorskip("ale_py")
    train("ale_py:ALE/Pong-v5", small("a2c", n_steps=8, **TINY), eval_max_steps=4)
    for path in (Path("run/config.json"), Path("run/artifacts/policy.safetensors")):
        path.write_bytes(
            path.read_bytes().replace(b': \\"ale_py:', b':        \\"').replace(b"ale_py:", b"")
        )
    assert json.loads(Path("run/config.json").read_text())["env_id"] == "ALE/Pong-v5"
    assert not main(["eval", "run"])
    assert not main(["resume", "run", "--runner.total_timesteps", "128"])
    assert vibe_rl.load_policy("run").observation_space.shape == (210, 160, 3)


@pytest.mark.parametrize(
    ("module", "words", "status", "message"),
    [
        ("ale_py", "ALE/Pong-v5 --steps 20", 0, "(4, 84, 84)"),
        ("ale_py", "ALE/Pong-v5 --steps 20 --env-kwargs obs_type=ram", 0, "(128,)"),
        ("ale_py", "ALE/Pongg-v5", 2, "Did you mean ALE/Pong-v5?"),
        ("ale_py", "ALE/Pong-v5 --env-kwargs frameskip=0", 2, "at least 1"),
        ("envpool", "envpool:Acrobot-v1 --steps 20", 0, "500 steps"),
        ("envpool", "envpool:Pong-v5 --env-kwargs stack_num=0", 2, "at least 1"),
        ("envpool", "envpool:Hopper-v5 --env-kwargs xml_file=3", 2, "refuses the options"),
        ("envpool", "envpool:Acrobot", 2, "EnvPool has no environment"),
        ("envpool", "envpool:Acrobot-v1 --env-kwargs num_envs=2", 2, "has no option"),
    ],
)
def test_check_knows_them(module, words, status, message, capsys):
    pytest.importorskip(module)
    assert main(["check", *words.split()]) == status
    assert message in "".join(capsys.readouterr())


def test_a_users_own_names_are_not_taken_for_a_suites(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "MazeNoFrameskip-v0", gymnasium.spec("Taxi-v4"))
    assert suite_of("playground:Mine-v0") == "playground"
    Path("playground.py").touch()
    importlib.invalidate_caches()
    assert suite_of("playground:Mine-v0") is suite_of("MazeNoFrameskip-v0") is None


@pytest.mark.parametrize(("suite", "env_id"), SUITES.items())
def test_a_missing_suite_gives_its_install_command(suite, env_id, monkeypatch, capsys):
    monkeypatch.setitem(extras._MODULES, suite, ("not_installed",))
    assert not main(["list"]) and main(["check", env_id]) == 2
    assert all(f"pip install '.[{suite}]'" in text for text in capsys.readouterr())

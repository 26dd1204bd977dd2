"""Recording episodes, cloning them, and starting replay or PPO from them."""

import json
import math
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

import vibe_rl
from puzzles import PUZZLE_FORMS, Guess, GymPuzzle
from runs import column, fit, leaf_bytes, runner, stored, timeless_rows, train
from toys import COLLECTORS, JaxToy, Toy, small
from vibe_rl.algorithms import BC, Task
from vibe_rl.cli import main
from vibe_rl.datasets import npz, tape
from vibe_rl.datasets.tape import Tape
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy
from vibe_rl.runner.collect.host_env import open_env
from vibe_rl.runner.collect.offline import held_out_rows
from vibe_rl.runner.dataset import as_rollouts, with_replay_filled
from vibe_rl.runner.evaluator import Evaluator
from vibe_rl.runner.plan import planned
from vibe_rl.spaces.layout import Layout
from vibe_rl.types import Transition

CLONE = {"hidden_sizes": (8,), "batch_size": 16, "lr": 0.03}


def teach(puzzle, rows=120):
    """The right answer to each clue, as a heuristic would log it."""
    clues, space, layout = np.arange(rows) % 3, puzzle.actions, Layout(puzzle.space)
    seen = [layout.pick(puzzle.observe(clue, 0, np)) for clue in clues]
    names = (f"observations.{part.name}".rstrip(".") for part in layout.parts)
    arrays = dict(zip(names, map(np.array, zip(*seen, strict=True)), strict=True))
    if puzzle.masks:
        arrays["action_masks"] = [puzzle.mask(clue, 0, np) for clue in clues]
    actions = {
        Discrete: lambda: clues + space.start,
        MultiDiscrete: lambda: np.stack([clues, clues % 2], axis=1) + space.start,
        MultiBinary: lambda: np.eye(3)[clues],
        Box: lambda: clues + 10.0,
    }[type(space)]()
    np.savez("data.npz", actions=actions, **arrays)


def counting(rows, name="data.npz"):
    """Steps for `Toy`, whose observation and reward are the row's number."""
    time, never = np.arange(rows, dtype=np.float32), np.zeros(rows, bool)
    arrays = {"observations": time, "next_observations": time + 1, "rewards": time}
    np.savez(name, actions=time % 2, terminations=never, truncations=never, **arrays)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_eval_records_the_episodes_that_it_scores(env_id, capsys):
    policy = train("CartPole-v1", small("ppo")).policy
    words = ["eval", "run", "--env-id", env_id, "--episodes", "7", "--max-steps", "12", "--json"]
    assert not main(words) and not main([*words, "--record", "new/data.npz"])
    plain, recorded = map(json.loads, capsys.readouterr().out.splitlines())
    assert recorded == plain | {"dataset": "new/data.npz"}

    data = np.load("new/data.npz")
    ended = data["terminations"] | data["truncations"]
    assert (ended.sum(), ended[-1], data["format_version"]) == (7, True, 1)
    assert data["rewards"].sum() / 7 == pytest.approx(plain["mean_return"])
    assert data["actions"].tolist() == policy(data["observations"]).tolist()
    within = ~ended[:-1]
    np.testing.assert_array_equal(
        data["next_observations"][:-1][within], data["observations"][1:][within]
    )
    fell = np.abs(data["next_observations"][:, 2]) > math.radians(12)
    assert data["terminations"].tolist() == fell.tolist()

    before = Path("new/data.npz").read_bytes()
    assert main([*words, "--record", "new/data.npz"]) == main([*words, "--record", "a.csv"]) == 2
    assert "would replace" in capsys.readouterr().err
    assert Path("new/data.npz").read_bytes() == before
    assert main([*words, "--record", "new/data.npz/a.npz"]) == 2
    assert "not a directory that you can write to" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("form", COLLECTORS)
def test_a_recording_has_keys_and_masks_and_fills_replay(form, monkeypatch):
    make = PUZZLE_FORMS[form](Guess("nested", Discrete(3, start=4), masks="method"))
    agent, state, _ = fit(make, small("dqn"))

    def record():
        reel, env = Tape(agent.task.layout, agent.task.action_space), open_env(make, None, ())
        Evaluator(env, agent, episodes=6, max_steps=None, seed=0, tape=reel)(state.policy)
        return reel.arrays()

    npz.write_npz(Path("data.npz"), arrays := record())
    clues = arrays["observations.z.1.7"] + 5
    assert arrays["action_masks"].argmin(axis=1).tolist() == ((clues + 1) % 3).tolist()
    replay = stored(fit(make, small("dqn"), dataset="data.npz")[1].learner.replay)
    assert replay.action[:24].tolist() == (arrays["actions"] - 4).tolist()
    assert replay.next_obs.mask[:24].tolist() == arrays["next_action_masks"].tolist()
    for module in (npz, tape):
        monkeypatch.setattr(module, "MAX_BYTES", 500)
    with pytest.raises(UsageError, match="recording of so many episodes is larger"):
        record()


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 4), st.integers(0, 2**31))
def test_no_logged_step_is_lost_or_joined_to_a_stranger(count, length, num_envs, seed):
    random = np.random.default_rng(seed)
    time = np.cumsum(random.integers(1, 3, count))
    flags = random.random((2, count)) < 0.1
    rollouts = as_rollouts(Transition(time, time, time, time + 1, *flags), length, num_envs)
    assert rollouts.obs.shape[1:] == (length, num_envs)
    lanes = jax.tree.map(lambda x: x.reshape(-1, num_envs), rollouts)
    assert set(lanes.obs.ravel()) == set(time) and lanes.obs.size < count + length * num_envs
    assert ((lanes.obs[1:] == lanes.next_obs[:-1]) | lanes.ended[:-1]).all()
    assert lanes.ended[-1].all()
    assert set(lanes.obs[lanes.terminated]) == set(time[flags[0]])


@pytest.mark.parametrize("replay", ["uniform", "prioritized"])
def test_replay_starts_with_the_data_and_its_statistics(replay):
    counting(40)
    algo = small("dqn", n_step=3, gamma=1.0, normalize_obs=True, replay=replay)
    fields = {"dataset": "data.npz", "num_envs": 2, "total_timesteps": 16, "warmup_steps": 100}
    state = fit(JaxToy(Toy(slope=0.0)), algo, **fields)[1]
    assert state.policy.normalizer.mean == pytest.approx(sum(range(40)) / 56)
    replay = jax.device_put(state.learner.replay)
    steps, _ = replay.get(jax.numpy.array([0, 1, 36, 39]), 3, 1.0)
    assert steps.obs.ravel().tolist() == [0, 20, 18, 39]
    assert steps.reward.tolist() == [0 + 1 + 2, 20 + 21 + 22, 18 + 19, 39]
    assert np.asarray(replay.draw(jax.random.key(0), 200) < 40).mean() > 0.5


def test_the_buffer_that_is_asked_for_holds_every_image():
    puzzle = Guess("channels last")
    images = np.arange(12, dtype=np.uint8)[:, None, None, None] + np.zeros(puzzle.space.shape, "u1")
    flags = {"terminations": np.zeros(12, bool), "truncations": np.arange(12) % 2 == 1}
    arrays = {"actions": np.full(12, puzzle.actions.start), "rewards": np.arange(12), **flags}
    np.savez("data.npz", observations=images, next_observations=images + 1, **arrays)
    algo = small("dqn", train_freq=1, cnn_channels=(4,), cnn_features=8)
    fields = {"dataset": "data.npz", "num_envs": 1}
    with pytest.raises(UsageError, match="Raise it to 17 or more"):
        train(GymPuzzle(puzzle), algo, buffer_size=16, **fields)
    with planned(GymPuzzle(puzzle), algo, runner(buffer_size=17, **fields), saving=False) as plan:
        state = plan.agent.init(jax.random.key(0))
        state = with_replay_filled(plan.agent, state, plan.dataset.steps, plan.placement)
    replay = jax.device_get(state.learner.replay)
    assert replay.data.reward[replay.is_step].tolist() == list(range(12))


@pytest.mark.parametrize("algorithm", ["dqn", "bc"])
def test_a_resume_is_exact_and_keeps_to_its_data(algorithm):
    counting(40), counting(41, "other.npz")
    env, algo = JaxToy(Toy()), small(algorithm, **CLONE)
    whole = train(env, algo, "whole", dataset="data.npz")
    train(env, algo, "parts", dataset="data.npz", total_timesteps=64)
    for other in ("other.npz", *[None] * (algorithm == "dqn")):
        with pytest.raises(UsageError, match=r"other logged steps .* which were /.*data\.npz"):
            train(env, algo, "parts", dataset=other, resume=True)
    shutil.move("data.npz", "moved.npz")  # Replay holds the steps, and bc reads them again.
    source = "moved.npz" if algorithm == "bc" else "data.npz"
    parts = train(env, algo, "parts", dataset=source, resume=True)
    assert leaf_bytes(parts.policy._weights) == leaf_bytes(whole.policy._weights)
    assert (
        timeless_rows(parts.run_dir.log_path())[-1] == timeless_rows(whole.run_dir.log_path())[-1]
    )


@pytest.mark.parametrize(
    ("algorithm", "fields", "message"),
    [
        ("bc", {"dataset": None}, "Name them with runner.dataset"),
        ("bc", {"num_envs": 2}, "Leave runner.num_envs and runner.num_devices at 1"),
        ("ppo", {}, "no replay .* Train bc"),
        ("dqn", {"buffer_size": 32, "num_envs": 3}, "Raise it to 42 or more"),
        ("dqn", {"dataset": "absent.npz"}, "no such file"),
    ],
)
def test_a_run_that_cannot_use_the_data_leaves_nothing(algorithm, fields, message):
    counting(40)
    algo = small(algorithm, **CLONE if algorithm == "bc" else {})
    with pytest.raises(UsageError, match=message):
        train(JaxToy(Toy()), algo, **{"dataset": "data.npz"} | fields)
    assert not Path("run").exists()


def test_the_loss_by_hand():
    def loss(space, outputs, mask, action):
        agent = BC(small("bc", hidden_sizes=(), log_std_init=-1.0), Task(Box(0, 1, (2,)), space))
        network = agent.init(jax.random.key(0)).policy.network
        network = network._replace(actor=lambda inputs: np.float32(outputs))
        return jax.device_get(agent.loss(network, np.zeros((2, 2)), mask, np.array(action)))

    mask = np.array([[True, True, True], [True, True, False]])
    found = loss(Discrete(3), np.log([[1, 2, 5], [1, 3, 9]]), mask, [2, 0])
    assert found == (pytest.approx(-math.log(5 / 8 * 1 / 4) / 2), {"accuracy": 0.5})
    found = loss(Box(-1, 1, (1,)), [[0.5], [0.0]], None, [[0.0], [1.0]])
    expected = 0.625 * math.e**2 / 2 - 1 + math.log(2 * math.pi) / 2
    assert found == (pytest.approx(expected), {"squared_error": 0.625})


@given(st.integers(1, 300), st.floats(0, 0.9), st.floats(0, 0.5), st.integers(0, 99))
def test_episodes_are_held_out_whole(count, share, chance, seed):
    ended = np.random.default_rng(seed).random(count) < chance
    held = held_out_rows(ended, share, seed)
    assert not held.all() and held.any() == (share > 0 and count > 1)
    if ended.sum() >= 10:
        assert ended[np.flatnonzero(np.diff(held))].all()


def test_the_held_out_loss_shows_what_was_only_memorised():
    random = np.random.default_rng(0)
    np.savez("data.npz", observations=random.normal(size=(40, 4)), actions=random.random(40) < 0.5)
    algo = small("bc", **CLONE | {"hidden_sizes": (32,), "held_out": 0.5})
    rows = fit(vibe_rl.env.make("CartPole-v1"), algo, dataset="data.npz", total_timesteps=6400)[2]
    assert column(rows, "loss")[-1] < 0.05 and column(rows, "held_out_loss")[-1] > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "puzzle"),
    [
        ("jax", Guess("nested", MultiDiscrete([3, 2], start=[4, -1]), masks="method")),
        ("gymnasium", Guess(actions=Box(9, 13, (1,)))),
        ("jax", Guess("image in a dict", MultiBinary(3))),
    ],
)
def test_cloning_learns_the_teacher_and_exports(form, puzzle):
    teach(puzzle)
    algo = small("bc", **CLONE, lr_schedule="linear", cnn_channels=(4,), cnn_features=8)
    result = train(PUZZLE_FORMS[form](puzzle), algo, dataset="data.npz", total_timesteps=4800)
    assert result.evaluation.mean_return == pytest.approx(puzzle.length, abs=0.05)
    export_policy(policy := vibe_rl.load_policy("run"), "policy.onnx")  # It checks the result.
    with pytest.raises(UsageError, match="value"):
        policy.value(GymPuzzle(puzzle).reset(seed=0)[0])
    if isinstance(puzzle.actions, Box):
        assert policy._weights.network.log_std == pytest.approx([-1.5])


@pytest.mark.parametrize("algorithm", ["ppo", pytest.param("a2c", marks=pytest.mark.slow)])
def test_after_cloning_the_critic_learns_first_even_across_a_resume(algorithm):
    teach(puzzle := Guess(masks="method"))
    env = PUZZLE_FORMS["jax"](puzzle)
    clone = train(env, small("bc", **CLONE), "clone", dataset="data.npz", total_timesteps=1600)
    algo, networks = small(algorithm, n_steps=16, critic_warmup=0.25), {}

    def run(stop_at, **fields):
        def watch(point):
            networks[point.step] = point.policy._weights.network
            if point.step == stop_at:
                point.stop()

        settings = {"total_timesteps": 256, "log_interval": 16, "init_from": "clone", **fields}
        config = vibe_rl.configs.TrainConfig("", algo, runner(**settings))
        return vibe_rl.train(config, env=env, run_dir="run", callbacks=watch)

    run(32)
    assert run(None, resume=True).evaluation.mean_return == puzzle.length
    run(272, resume=True, total_timesteps=2560)
    first = clone.policy._weights.network
    moved = [step for step, x in networks.items() if leaf_bytes(x.actor) != leaf_bytes(first.actor)]
    assert moved == list(range(96, 273, 16))
    assert leaf_bytes(networks[272].actor) != leaf_bytes(networks[256].actor)
    assert leaf_bytes(networks[16].critic) != leaf_bytes(first.critic)
    with pytest.raises(UsageError, match="Go on from bc with ppo or a2c"):
        train(env, small("dqn"), "other", init_from="clone")
    with pytest.raises(UsageError, match=r"Leave out algo\.recurrent"):
        train(env, small("ppo", recurrent=True), "other", init_from="clone")
    assert not main(["plot", "clone"])
    assert Path("clone/artifacts/eval_return_curve.png").exists()

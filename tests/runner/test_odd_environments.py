"""Environments that are unusual but not wrong give the result of an ordinary one."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorEnv

import vibe_rl
from faulty import Faulty
from runs import fit, leaf_bytes, runner, train
from vibe_rl.algorithms import DQNConfig, QLearningConfig
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.errors import UsageError
from vibe_rl.metrics import MetricsLogger
from vibe_rl.run_dir import RunDir
from vibe_rl.runner import EvalMetrics, evaluate
from vibe_rl.runner.collect.host_env import open_env
from vibe_rl.runner.greedy_gap import greedy_gap

TABLE = QLearningConfig()


def result_of(env, **fields):
    _, state, rows = fit(env, TABLE, **fields)
    return leaf_bytes(state), [row | {"wall_time": 0, "sps": 0} for row in rows]


def test_evaluation_leaves_the_global_generators_alone():
    often, never = (result_of(lambda: Faulty("global"), eval_every=n)[0] for n in (10, 0))
    assert often == never


@pytest.mark.slow
def test_workers_give_what_one_process_gives():
    fields = {"num_envs": 2, "eval_episodes": 1}
    in_workers = result_of(lambda: Faulty("arrays"), subprocess_envs=True, **fields)
    assert in_workers == result_of(lambda: Faulty("arrays"), **fields)
    assert in_workers == result_of(Faulty, **fields)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--runner.num_envs 1",
        pytest.param("--runner.num_envs 1 --runner.subprocess_envs", marks=pytest.mark.slow),
    ],
)
def test_a_simulator_that_allows_one_instance(flags, capsys):
    args = "train q_learning --env-id faulty:Faulty-v0 --env-kwargs fault=licensed --run-dir run"
    assert main(f"{args} --runner.total_timesteps 400 --runner.no-plot {flags}".split()) == 0
    out, err = capsys.readouterr()
    assert "return: 8.00" in out
    assert "cannot be made (FileExistsError" in err
    assert main(["eval", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 8


@pytest.mark.parametrize("flags", ["", "--runner.num_envs 1"])
def test_the_seeds_of_such_a_simulator_take_turns(flags, capsys, monkeypatch):
    monkeypatch.setattr("vibe_rl.experiments.batch.cores", lambda: 2)
    args = "train q_learning --env-id faulty:Faulty-v0 --env-kwargs fault=licensed --run-dir run"
    assert (
        main(f"{args} --seeds 2 --runner.total_timesteps 400 --runner.no-plot {flags}".split()) == 0
    )
    out, err = capsys.readouterr()
    assert "over 2 seeds" in out
    assert "one at a time" in err


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point", "by hand"])
def test_a_vector_environment_keeps_the_limit_that_it_was_given(mode, caplog):
    if mode == "by hand":
        env = SyncVectorEnv([lambda: gymnasium.make("CartPole-v1", max_episode_steps=20_000)])
    else:
        env = gymnasium.make_vec("CartPole-v1", 1, mode, max_episode_steps=20_000)
    assert open_env(env).time_limit == 20_000


def test_evaluation_goes_past_the_registered_limit(caplog):
    config = TrainConfig("", DQNConfig(hidden_sizes=(4,)), runner(total_timesteps=64))
    longer = gymnasium.make_vec("MountainCar-v0", max_episode_steps=230)
    result = vibe_rl.train(config, env="gymnasium:MountainCar-v0", eval_env=longer)
    assert result.evaluation.mean_length == 230
    assert "cut" not in caplog.text


def test_every_cut_is_named(caplog):
    train(Faulty, TABLE, eval_max_steps=5)
    assert "cut 2 of 2 episodes at 5 steps" in caplog.text
    evaluate(lambda _, obs: obs, None, Faulty(), n_episodes=3, max_steps=4, rng=jax.random.key(0))
    assert "cut 3 of 3 episodes at 4 steps" in caplog.text


class Listed(VectorEnv):
    """As SuperSuit makes them."""

    num_envs, observation_space, action_space = 2, Faulty.observation_space, Faulty.action_space

    def __init__(self):
        self.envs = [Faulty(), Faulty()]

    def reset(self, seed=None, options=None):
        return np.array([env.reset(seed=seed + n)[0] for n, env in enumerate(self.envs)]), [{}, {}]

    def step(self, actions):
        steps = [list(env.step(action)) for env, action in zip(self.envs, actions, strict=True)]
        self.led_to = [step[0] for step in steps]
        for env, step in zip(self.envs, steps, strict=True):
            if step[2]:
                step[4]["terminal_observation"], step[0] = step[0], env.reset()[0]
        *arrays, infos = zip(*steps, strict=True)
        return *map(np.array, arrays), list(infos)


def test_a_vector_with_listed_infos():
    pool = open_env(envs := Listed()).pool(2)
    obs = pool.reset([3, 4])
    for _ in range(40):
        new = pool.step(obs)
        assert new.next_obs.tolist() == envs.led_to
        assert new.obs.tolist() == [env.lamp for env in envs.envs]
        assert new.reward.tolist() == [1, 1]
        obs = new.obs
    assert new.endings[1]["code"] == 123456789
    assert train(Listed, QLearningConfig(gamma=0.0)).evaluation.mean_return == 8


def test_a_vector_without_spaces_is_refused():
    with pytest.raises(UsageError, match="no single_observation_space"):
        open_env(VectorEnv())


@pytest.mark.parametrize(
    ("training", "scores", "words"),
    [
        ((0, 100), [5, 0], "the greedy policy scores 0."),
        ((0, 40), [90, 90, 95, 50], "scores 50, down from 95"),
        ((0, 100), [50, 110], None),
        ((0, 40), [20, 20, 95, 50], None),  # One lucky evaluation.
        ((100, 0), [90, 90, 90, 0], None),  # Training shows the fall too.
        ((50, 50), [0, 0], None),
    ],
)
def test_a_greedy_score_that_lags_training_is_pointed_out(training, scores, words):
    run, noise = RunDir.at("run").create(), np.random.default_rng(0).normal(0, 3, 200)
    with MetricsLogger(run.log_path()) as logger:
        returns = np.linspace(*training, 200) + noise
        logger.write_rows({"step": n, "episode_return": x} for n, x in enumerate(returns))
        logger.write_rows({"step": n, "eval_return": x} for n, x in enumerate(scores))
    note = greedy_gap(run, EvalMetrics(scores[-1], 1.0, 10.0), 10)
    assert note is None if words is None else words in note
    assert note is None or note.endswith("vibe-rl eval run --stochastic")


class Alternating(gymnasium.Env):
    """Every state looks the same, and only a change of action pays. Actions 2 and 3 cost."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.age, self.last = 0, 0
        return 0, {}

    def step(self, action):
        changed, self.last, self.age = action != self.last, action, self.age + 1
        return 0, float(changed) - 2 * (action > 1), False, self.age == 10, {}


@pytest.mark.slow
def test_the_summary_points_to_sampling(capsys):
    gymnasium.register("Alternating-v0", Alternating)
    args = "train ppo --env-id Alternating-v0 --run-dir run --runner.total_timesteps 12000"
    assert main([*args.split(), "--runner.no-plot"]) == 0
    assert "vibe-rl eval run --stochastic" in capsys.readouterr().out

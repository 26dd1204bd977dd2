import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import vibe_rl
from runs import column, fit, leaf_bytes, runner, train
from toys import ALGORITHMS, COLLECTORS, FORMS, GymToy, JaxToy, Toy, small, vector
from vibe_rl.algorithms.dqn import DQNConfig
from vibe_rl.algorithms.ppo import PPOConfig
from vibe_rl.checkpoint import load_checkpoint, save_checkpoint
from vibe_rl.configs import TrainConfig
from vibe_rl.env import make
from vibe_rl.env.wrappers import AutoResetWrapper
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.metrics import read_metrics
from vibe_rl.run_dir import RunDir
from vibe_rl.runner import RunnerConfig, evaluate, jit_evaluate, train_dqn, train_ppo, train_sac
from vibe_rl.runner.io.aggregator import MAX_EPISODE_ROWS, LogAggregator
from vibe_rl.runner.plan import planned
from vibe_rl.runner.report import Report

KEY = jax.random.PRNGKey(0)


def test_train_ppo_learns_cartpole_and_reports_each_update():
    env, params = make("CartPole-v1")
    run = RunDir("demo")
    state, history = train_ppo(
        AutoResetWrapper(env),
        params,
        ppo_config=PPOConfig(num_envs=8, lr=2e-3),
        runner_config=RunnerConfig(total_timesteps=40_000),
        run_dir=run,
    )
    assert {np.shape(values) for values in history} == {(39,)}
    assert history.entropy[0] > history.entropy[-1] > 0
    assert state.env_obs.shape == (8, 4)
    assert set(history._fields) < read_metrics(run.log_path())[-1].keys()
    assert not run.list_checkpoints()

    policy = state.policy
    options = {"n_episodes": 10, "max_steps": 500, "rng": KEY}
    plain = evaluate(lambda _, obs: policy(obs), None, env, params, **options)
    compiled = jit_evaluate(lambda _, obs: policy(obs), state.agent_state, env, params, **options)
    assert plain.mean_return == compiled.mean_return == plain.mean_length > 150

    save_checkpoint("saved", state, step=1)
    assert leaf_bytes(load_checkpoint("saved", like=state, step=1)) == leaf_bytes(state)


def test_train_dqn_learns_the_shortest_path():
    config = DQNConfig(hidden_sizes=(32, 32), target_update_freq=100, epsilon_decay_steps=2000)
    result = train_dqn(
        *make("GridWorld-v0", size=3),
        dqn_config=config,
        runner_config=RunnerConfig(total_timesteps=4000, warmup_steps=200),
    )
    assert result.metrics_log[-1]["eval_return"] == pytest.approx(0.97)
    assert {"loss", "q_mean", "epsilon", "sps"} < result.metrics_log[-1].keys()
    episodes = [row for row in result.metrics_log if "episode_return" in row]
    assert len(result.episode_returns) == sum(row.get("episodes", 1) for row in episodes)
    assert result.episode_returns[0] == pytest.approx(episodes[0]["episode_return"])


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_continuous_agents_find_the_best_action_within_lopsided_bounds(algorithm):
    class Target(JaxToy):
        def step(self, key, state, action, params):
            obs, state, _, *rest = super().step(key, state, action, params)
            return obs, state, -(((action[0] - 170) / 20) ** 2), *rest

    env, settings = Target(Toy(length=1, actions=Box(100, 200, (1,)))), runner(total_timesteps=4000)
    if algorithm == "ppo":
        config = small("ppo", lr=0.01, n_steps=64, lr_schedule="linear")
        policy = train_ppo(env, ppo_config=config, runner_config=settings)[0].policy
    else:
        config = small("sac", hidden_sizes=(32,), actor_lr=3e-3, critic_lr=1e-2, alpha_lr=3e-3)
        result = train_sac(env, sac_config=config, runner_config=settings, action_dim=1)
        assert {"actor_loss", "critic_loss", "alpha", "entropy"} < result.metrics_log[-1].keys()
        policy = result.policy
    assert policy([0.0])[0] == pytest.approx(170, abs=6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("prefix", ["", "gymnasium:"])
def test_intervals_do_not_change_the_weights(prefix, algorithm):
    env_id = prefix + ("Pendulum-v1" if algorithm == "sac" else "CartPole-v1")
    algo = small(algorithm, normalize_obs=True)
    busy = {"eval_every": 37, "checkpoint_interval": 50, "log_interval": 7}
    quiet, busy = train(env_id, algo, "quiet"), train(env_id, algo, "busy", **busy)
    assert leaf_bytes(quiet.policy._weights) == leaf_bytes(busy.policy._weights)
    assert quiet.evaluation == busy.evaluation
    assert len(column(busy.metrics, "eval_return")) == 3


def test_seeds_matter_and_repeat():
    ends = [fit(make("CartPole-v1"), small("ppo"), seed=seed)[1] for seed in (1, 1, 1 + 2**32)]
    assert leaf_bytes(ends[0]) == leaf_bytes(ends[1]) != leaf_bytes(ends[2])


@pytest.mark.parametrize("form", COLLECTORS)
def test_the_real_step_count_is_reported_and_intervals_count_all_environments(form):
    fields = {"total_timesteps": 1000, "eval_every": 300, "log_interval": 10**6}
    result = train(FORMS[form](Toy()), small("ppo", num_envs=4), **fields)
    assert result.steps == result.metrics[-1]["step"] == 960
    assert [row["step"] for row in result.metrics if "eval_return" in row] == [320, 640, 960]
    steps = column(result.metrics, "step")
    assert steps == sorted(steps)


def test_evaluation_does_not_favour_short_episodes():
    envs = vector([Toy(length=1), Toy(length=9)])
    score = evaluate(lambda *_: 0, None, envs, n_episodes=10, rng=KEY)
    assert tuple(score) == (5, 4, 5)

    class Coin(JaxToy):
        def reset(self, key, params):
            return jnp.zeros(1), 8 * jax.random.bernoulli(key).astype(jnp.int32)

    score = evaluate(lambda *_: 0, None, Coin(Toy(length=9)), n_episodes=4000, rng=KEY)
    assert score.mean_length == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("form", COLLECTORS)
def test_an_endless_episode_is_cut_and_the_run_still_gets_a_curve(form, caplog):
    result = train(FORMS[form](Toy(length=10**9, slope=0.0)), small("ppo"), plot=True)
    assert result.evaluation.mean_length == 10_000
    assert "Evaluation cut 2 of 2 episodes at 10000 steps" in caplog.text
    assert (result.run_dir.artifacts / "reward_curve.png").exists()


def test_an_instance_is_evaluated_along_the_way_only_on_a_separate_environment():
    config = TrainConfig("", small("ppo", num_envs=8), runner(eval_every=32))
    alone = vibe_rl.train(config, env=GymToy(Toy()))
    paired = vibe_rl.train(config, env=GymToy(Toy()), eval_env=GymToy(Toy(reward=2.0)))
    assert column(alone.metrics, "eval_return") == [3]
    assert column(paired.metrics, "eval_return") == [6, 6, 6]
    assert alone.run_dir != paired.run_dir
    with pytest.raises(UsageError, match="observation space of eval_env"):
        vibe_rl.train(config, env=GymToy(Toy()), eval_env="CartPole-v1")


def report(low, high, rng_seed=0):
    """Iterations `low` to `high` of one made-up run with batches of 100 steps."""
    rng = np.random.default_rng(rng_seed)
    steps = np.sort(np.concatenate([rng.integers(1, 4001, 300), rng.integers(1001, 1500, 400)]))
    returns, losses = rng.normal(size=700), rng.normal(size=40)
    inside = (steps > low * 100) & (steps <= high * 100)
    metrics = {"loss": losses, "updates": np.arange(40) // 7, "lr": np.arange(40.0)}
    episodes = {"episode_return": returns[inside]}
    part = {name: values[low:high] for name, values in metrics.items()}
    return Report(part, steps[inside] - low * 100, episodes, None)


def rows_of(cuts):
    book, edges = LogAggregator(batch=100, interval=950, gauges=("lr",)), [0, *sorted(cuts), 40]
    rows = [
        row
        for low, high in itertools.pairwise(edges)
        for row in book.rows(report(low, high), low * 100, (0, 1), {} if high == 40 else None)
    ]
    return [{k: v for k, v in row.items() if k not in ("sps", "wall_time")} for row in rows]


@given(st.sets(st.integers(1, 39)))
def test_rows_do_not_depend_on_the_chunks(cuts):
    assert rows_of(cuts) == rows_of([])


def test_very_many_episodes_share_a_row_and_none_is_lost():
    rows, whole = rows_of([]), report(0, 40)
    points = [row for row in rows if "lr" in row]
    assert column(points, "step") == [1000, 1900, 2900, 3800, 4000]
    assert column(points, "lr") == [9, 18, 28, 37, 39]
    assert points[0]["loss"] == pytest.approx(whole.metrics["loss"][7:10].mean())
    assert column(rows, "episodes")[0] > MAX_EPISODE_ROWS
    weighted = [
        (row.get("episodes", 1), row["episode_return"]) for row in rows if "episode_return" in row
    ]
    assert sum(count for count, _ in weighted) == 700
    total = whole.episodes["episode_return"].sum()
    assert sum(count * mean for count, mean in weighted) == pytest.approx(total, abs=1e-3)


def test_train_ppo_names_a_nan_in_its_very_first_rollout():
    with pytest.raises(NonFiniteError, match="At step 2, "):
        train_ppo(GymToy(Toy(nan_reward_at=2)), ppo_config=small("ppo"), runner_config=runner())


def test_jit_evaluate_takes_params_that_are_arrays():
    env, params = make("CartPole-v1", max_steps=4)
    arrays = jax.tree.map(jnp.asarray, params)
    assert jit_evaluate(lambda *_: 0, None, env, arrays, rng=KEY).mean_length == 4


def test_a_mistake_that_shows_in_the_first_step_leaves_no_directory(tmp_path):
    class OldStyle(GymToy):
        def step(self, action):
            return super().step(action)[:4]

    for run_dir in (None, "deep/down"):
        with pytest.raises(UsageError, match="returns 4 values"):
            train(OldStyle(Toy()), small("dqn"), run_dir)
        assert not any(tmp_path.iterdir())


def test_a_budget_within_the_warm_up_gets_a_warning(caplog):
    with planned(JaxToy(Toy()), small("dqn"), runner(warmup_steps=500)):
        assert "Nothing will be learned" in caplog.text

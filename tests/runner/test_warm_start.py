"""A run that starts from the weights of another."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import vibe_rl
from runs import column, contents, fit, leaf_bytes, runner, timeless_rows, train
from toys import small
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.metrics import read_metrics
from vibe_rl.runner import train_sac
from vibe_rl.sb3 import SAC

PPO = small("ppo", normalize_obs=True)
FROZEN_SAC = {"actor_lr": 0.0, "critic_lr": 0.0, "alpha_lr": 0.0, "tau": 1e-30}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train("CartPole-v1", PPO, tmp_path_factory.mktemp("source") / "run", seed=7)


@pytest.mark.parametrize("form", ["run", "file", "policy"])
def test_a_run_starts_from_the_weights_and_statistics_and_scores_them_first(form, source):
    given = {"run": source.run_dir, "file": source.run_dir.policy_path, "policy": source.policy}
    frozen = small("ppo", normalize_obs=True, lr=0.0)
    config = TrainConfig("CartPole-v1", frozen, runner(seed=7, eval_every=96))
    result = vibe_rl.train(config, init_from=given[form])
    assert leaf_bytes(result.policy._weights.network) == leaf_bytes(source.policy._weights.network)
    assert result.policy._weights.normalizer.samples == 2 * 96
    first = result.metrics[0]
    assert (first["step"], first["eval_return"]) == (0, source.evaluation.mean_return)


def test_sac_takes_its_critics_and_temperature_from_a_run_but_not_from_a_policy_file(caplog):
    caplog.set_level("INFO")
    settings = runner(checkpoint_dir="old/checkpoints")
    old = train_sac(
        *make("Pendulum-v1"), sac_config=small("sac"), runner_config=settings, run_dir="old"
    )
    old, env = jax.device_get(old.agent_state), make("Pendulum-v1", g=5.0)
    for source, whole in (("old", True), ("old/artifacts/policy.safetensors", False)):
        _, state, _ = fit(env, small("sac", **FROZEN_SAC), init_from=source, seed=1)
        assert leaf_bytes(state.policy.network) == leaf_bytes(old.policy.network)
        for ours, theirs in zip(state.learner.training[:3], old.learner.training[:3], strict=True):
            assert (leaf_bytes(ours) == leaf_bytes(theirs)) == whole
        assert ("learner.training.critics in" in caplog.text) != whole
        assert state.learner.replay.size == 96  # Replay and the optimisers start afresh.
        assert state.learner.training.actor_optimizer.count == 81


def test_a_saved_sb3_model_gives_its_critics_too():
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=256, policy_kwargs={"net_arch": [8]})
    model.save("model.zip")
    _, state, _ = fit(make("Pendulum-v1"), small("sac", **FROZEN_SAC), init_from="model.zip")
    expected = model._session.state.learner.training.critics
    assert leaf_bytes(state.learner.training.critics) == leaf_bytes(expected)


def test_dqns_target_is_the_loaded_network_and_it_explores_anew():
    old = train("CartPole-v1", small("dqn", epsilon_decay_steps=20), "old").policy._weights
    _, state, _ = fit(make("gymnasium:CartPole-v1"), small("dqn", lr=0.0), init_from="old")
    assert leaf_bytes(state.learner.training.target) == leaf_bytes(old.network)
    assert old.epsilon < 0.02 and state.policy.epsilon > 0.9


def test_a_table_keeps_its_visits():
    train("GridWorld-v0", small("q_learning"), "old")
    assert (
        fit(make("GridWorld-v0"), small("q_learning"), init_from="old")[1].policy.visits.sum()
        == 192
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algo.hidden_sizes 9", "0.weight is float32[4, 8] there and float32[4, 9] here"),
        ("--algo.hidden_sizes 8,8", "It was trained with --algo.hidden_sizes 8."),
        ("--algo.normalize_obs false", "normalizer.mean is float32[4] there and absent here"),
        ("--env-id Acrobot-v1", "The spaces or networks differ"),
        ("--env-id Acrobot-v1 --seeds 2", "The spaces or networks differ"),
        ("--init-from nowhere", "There is no run or policy file at nowhere"),
        ("--init-from .", "holds no policy"),
    ],
)
def test_what_does_not_fit_is_refused_by_name_before_anything_exists(
    flags, message, source, capsys
):
    args = ["train", "--config", str(source.run_dir), "--init-from", str(source.run_dir)]
    assert main([*args, *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_another_algorithms_weights_are_refused_by_its_name(source):
    with pytest.raises(UsageError, match="It was trained by ppo"):
        vibe_rl.train("dqn", env="CartPole-v1", init_from=source.run_dir)


def test_another_activation_is_named_in_a_warning(source, caplog):
    config = small("ppo", normalize_obs=True, activation="relu")
    fit(make("CartPole-v1"), config, init_from=source.run_dir)
    assert "trained with --algo.activation tanh" in caplog.text


@pytest.mark.parametrize("more", [[], ["--seeds", "2"]])
def test_overwrite_never_replaces_the_source(more, source):
    place = "run/seed_7" if more else "run"
    shutil.copytree(source.run_dir, place, symlinks=True)
    if more:
        Path("run/seeds.json").write_text('{"format_version": 1, "seeds": [7]}')
    before = contents("run")
    args = f"train --config {place} --init-from {place} --run-dir run --runner.overwrite"
    assert main([*args.split(), *more]) == 2
    assert contents("run") == before


def test_a_warm_start_resumes_exactly_from_step_0_after_its_source_is_gone(source):
    def crash(point):
        raise OSError

    shutil.copytree(source.run_dir, "source", symlinks=True)
    config = TrainConfig("CartPole-v1", PPO, runner(init_from="source", eval_every=96))
    whole = vibe_rl.train(config, run_dir="whole")
    with pytest.raises(OSError):
        vibe_rl.train(config, run_dir="parts", callbacks=crash)
    shutil.rmtree("source")
    assert main(["resume", "parts", "--runner.init_from", str(source.run_dir)]) == 2
    assert main(["resume", "parts"]) == 0
    assert leaf_bytes(vibe_rl.load_policy("parts")._weights) == leaf_bytes(whole.policy._weights)
    assert timeless_rows("parts/logs/metrics.jsonl") == timeless_rows("whole/logs/metrics.jsonl")


def test_a_run_from_a_policy_object_is_not_repeated_from_scratch(source):
    config = TrainConfig("CartPole-v1", PPO, runner())
    vibe_rl.train(config, init_from=source.policy, run_dir="run")
    with pytest.raises(UsageError, match="Pass it again"):
        vibe_rl.train(Path("run"))


@pytest.mark.slow
def test_a_solved_cartpole_stays_solved():
    assert main(["train", "cartpole_ppo", "--run-dir", "old"]) == 0
    args = "train cartpole_ppo --init-from old --runner.seed 1 --run-dir new"
    assert (
        main([*args.split(), "--runner.total_timesteps", "2e4", "--runner.eval_every", "1e4"]) == 0
    )
    assert min(column(read_metrics("new/logs/metrics.jsonl"), "eval_return")) >= 450


@pytest.mark.slow
def test_a_pendulum_goes_on_learning_under_another_gravity():
    vibe_rl.train("pendulum_ppo", run_dir="old")
    heavier = {"env_kwargs.g": 14.0, "runner.total_timesteps": 50_000, "runner.eval_episodes": 100}
    warm, cold = (
        column(vibe_rl.train("pendulum_ppo", overrides=heavier, init_from=x).metrics, "eval_return")
        for x in ("old", None)
    )
    assert warm[-1] > warm[0] + 20
    assert np.mean(warm[1:]) > np.mean(cold) + 100

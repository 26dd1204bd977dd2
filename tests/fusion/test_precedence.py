"""Which of FUSION's two files counts for a setting, and what is said of the other."""

from pathlib import Path

import pytest

from vibe_rl.fusion import train_rl_agent
from vibe_rl.fusion.settings.config import as_sim_dict
from vibe_rl.fusion.settings.experiment import translate_all

# As in FUSION's template, where these suit the entropy weight of PPO.
LOW_EPSILON = {"epsilon_start": 0.01, "epsilon_end": 0.01, "epsilon_update": "exp_decay"}


@pytest.fixture
def experiment(ini):
    def translated(hyperparameters, overrides=None, **keys):
        Path("net.yml").write_text(f"SimEnv: {{{hyperparameters}}}")
        config = ini(hyperparams_path="net.yml", decay_rate=0.4, **LOW_EPSILON | keys)
        return translate_all(as_sim_dict(config, overrides))["s1"].experiment

    return translated


@pytest.mark.parametrize(
    ("algorithm", "hyperparameters", "wanted"),
    [
        ("dqn", "exploration_fraction: 0.5, exploration_final_eps: 0.2", (1, 0.2, 32)),
        ("dqn", "exploration_initial_eps: 0.9, exploration_fraction: 0.25", (0.9, 0.05, 16)),
        ("dqn", "gamma: 0.5", (1, 0.05, 6)),
        ("qr_dqn", "exploration_fraction: 0.5", (1, 0.01, 32)),
    ],
)
def test_with_a_yaml_file_exploration_is_that_files_alone(
    experiment, notices, algorithm, hyperparameters, wanted
):
    one = experiment(hyperparameters, path_algorithm=algorithm)
    algo = one.config.algo
    assert (algo.epsilon_start, algo.epsilon_end, algo.epsilon_decay_steps) == wanted
    assert one.schedules == {}
    for key, value in LOW_EPSILON.items():
        assert f"{key} = {value}: with a YAML file" in notices()[0]


def test_a_flag_still_sets_epsilon_and_a_default_does_not_make_it_rise(experiment):
    algo = experiment("gamma: 0.5", {"epsilon_start": 0.02}, path_algorithm="dqn").config.algo
    assert (algo.epsilon_start, algo.epsilon_end) == (0.02, 0.02)


def test_ppo_keeps_the_ini_files_epsilon_and_what_is_replaced_is_named(experiment, notices):
    one = experiment("gamma: 0.5, verbose: 1", path_algorithm="ppo", gamma=0.1, conf_param=3)
    assert (one.config.algo.ent_coef, one.config.algo.gamma) == (0.01, 0.5)
    (notice,) = notices()
    assert "gamma = 0.1: net.yml:1 replaces it with 0.5." in notice
    assert notice.endswith(": conf_param, decay_rate, epsilon_update, erlang_step, phi, verbose.")


def test_keys_that_count_are_not_said_to_have_no_effect(ini, notices):
    rates = {"alpha_start": 0.4, "alpha_end": 0.2, "alpha_update": "linear_decay", "gamma": 0.5}
    rates |= {"epsilon_start": 0.8, "epsilon_end": 0.3, "decay_rate": 0.5}
    config = ini(
        path_algorithm="q_learning", path_levels=2, cong_cutoff=0.5, erlang_stop=30, **rates
    )
    translate_all(as_sim_dict(config))
    assert notices()[0].endswith("run: epsilon_end, phi.")  # A table's exp_decay has no floor.


@pytest.mark.slow
def test_the_logged_epsilon_falls_from_1(ini):
    Path("dqn.yml").write_text(
        "SimEnv: {exploration_fraction: 1, exploration_final_eps: 0.2, learning_starts: 0, "
        "batch_size: 8, buffer_size: 64, policy_kwargs: {net_arch: [4]}}"
    )
    (run,) = train_rl_agent(ini(path_algorithm="dqn", hyperparams_path="dqn.yml", **LOW_EPSILON))
    logged = [row["epsilon"] for row in run.metrics if "epsilon" in row]
    assert logged == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.051)

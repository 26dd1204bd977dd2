import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.algorithms import DQNConfig, PPOConfig, SACConfig
from vibe_rl.configs import PRESETS, TrainConfig, cli
from vibe_rl.configs.flags import parse_env_kwargs, parse_train
from vibe_rl.configs.overrides import field_kinds
from vibe_rl.errors import UsageError
from vibe_rl.runner import RunnerConfig


def parse(text):
    return cli(text.split())


def test_a_preset_alone_is_that_preset():
    for name, (summary, config) in PRESETS.items():
        assert summary
        assert cli([name]) == config


def test_defaults():
    ppo, dqn, sac, runner = PPOConfig(), DQNConfig(), SACConfig(), RunnerConfig()
    assert (ppo.lr, ppo.n_steps, ppo.num_envs, ppo.normalize_obs) == (2.5e-4, 128, 1, False)
    assert (dqn.hidden_sizes, dqn.target_update_freq, dqn.epsilon_end) == ((128, 128), 1000, 0.01)
    assert (sac.hidden_sizes, sac.tau, sac.autotune_alpha) == ((256, 256), 0.005, True)
    assert (runner.eval_every, runner.checkpoint_dir, runner.plot) == (5000, None, True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        runner.seed = 1


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--runner.total_timesteps 1e6", "runner.total_timesteps", 10**6),
        ("--runner.total-timesteps=1_000_000", "runner.total_timesteps", 10**6),
        ("--runner.seed 9007199254740993", "runner.seed", 2**53 + 1),
        ("--algo.hidden_sizes 32 16", "algo.hidden_sizes", (32, 16)),
        ("--algo.hidden-sizes 32,16", "algo.hidden_sizes", (32, 16)),
        ("--algo.log_std_init -1e-1", "algo.log_std_init", -0.1),
        ("--algo.max_grad_norm None", "algo.max_grad_norm", None),
        ("--algo.activation ReLU", "algo.activation", "relu"),
        ("--algo.lr 1 --algo.lr 2", "algo.lr", 2.0),
        ("--runner.resume", "runner.resume", True),
        ("--runner.no-plot", "runner.plot", False),
        ("--runner.no_plot", "runner.plot", False),
        ("--runner.plot False", "runner.plot", False),
    ],
)
def test_flag_spellings_before_and_after_the_preset(flags, key, value):
    section, field = key.split(".")
    for text in (f"cartpole_ppo {flags}", f"{flags} cartpole_ppo"):
        found = getattr(getattr(parse(text), section), field)
        assert (found, type(found)) == (value, type(value))


@given(st.integers(1, 10**15), st.sampled_from(["{}", "{:_}", "{}.0", "{}e0"]))
def test_integers_are_exact_in_every_spelling(number, spelling):
    config = parse(f"ppo --runner.total_timesteps {spelling.format(number)}")
    assert config.runner.total_timesteps == number


@given(
    st.sampled_from(sorted(field_kinds(TrainConfig()).keys() - {"env_id"})),
    st.text() | st.floats().map(str) | st.sampled_from(["1e999999999", "9" * 5000, "sNaN", "\0"]),
)
def test_any_text_gives_a_config_or_a_usage_error(key, text):
    try:
        config = parse_train(["ppo", f"--{key}={text}"], prog="x").config
    except UsageError as error:
        assert key in str(error)
        assert len(str(error)) < 200
    else:
        json.dumps(dataclasses.asdict(config), allow_nan=False)


def test_intervals_and_exploration_scale_with_the_budget_unless_set():
    config = parse("dqn --runner.total_timesteps 1e6 --runner.log_interval 7")
    assert (config.runner.eval_every, config.runner.checkpoint_interval) == (100_000, 200_000)
    assert (config.runner.log_interval, config.algo.epsilon_decay_steps) == (7, 200_000)


def test_environment_options():
    pairs = [
        "a=1",
        "b=1.0",
        "c=1e3",
        "D=true",
        "e=4x4",
        "f=[1,2]",
        "g=",
        "h=none",
        "i=-2e-2",
        "j=a=b",
    ]
    wanted = {"a": 1, "b": 1.0, "c": 1000, "D": True, "e": "4x4", "f": [1, 2], "g": "", "h": None}
    assert repr(parse_env_kwargs(pairs)) == repr(wanted | {"i": -0.02, "j": "a=b"})
    assert parse("ppo --env_id X --env_kwargs my_Size=2").env_kwargs == {"my_Size": 2}


def test_flags_win_over_files_and_later_files_over_earlier():
    Path("a.json").write_text('{"algorithm": "DQN", "algo": {"lr": 0.1, "Gamma": 0.5}}')
    Path("b.json").write_bytes(b'\xef\xbb\xbf{"algo.lr": "2e-1",\r\n"runner": {"seed": 3}}')
    config = parse("--runner.seed 4 --config a.json --config b.json")
    assert (config.algo.lr, config.algo.gamma, config.runner.seed) == (0.2, 0.5, 4)
    with pytest.raises(UsageError, match="config is for DQN"):
        parse_train(["ppo", "--config", "a.json"], prog="x")


def test_python_values_are_converted_and_checked():
    assert RunnerConfig(total_timesteps=1e5, checkpoint_dir=Path("a")) == RunnerConfig(
        checkpoint_dir="a"
    )
    assert PPOConfig(hidden_sizes=[8, 8]).hidden_sizes == (8, 8)
    for build, message in [
        (lambda: PPOConfig(n_steps=True), "algo.n_steps must be a whole number"),
        (lambda: PPOConfig(hidden_sizes=(8, 0)), "algo.hidden_sizes must be at least 1"),
        (lambda: SACConfig(tau=0), "algo.tau must be above 0 and at most 1"),
        (lambda: TrainConfig("X", algo={}), "algo must be one of PPOConfig"),
        (lambda: TrainConfig("X", env_kwargs={"f": print}), "env_kwargs.f"),
    ]:
        with pytest.raises(UsageError, match=message):
            build()


def test_cli_exits_2_on_a_mistake(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli(["cartpole_ppo", "--algo.lr"])
    assert capsys.readouterr().err == "error: --algo.lr needs a value.\n"

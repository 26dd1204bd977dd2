"""Stable-Baselines3's names, and the Zoo files that use them."""

import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vibe_rl
from vibe_rl import training
from vibe_rl.configs.flags import parse_train
from vibe_rl.configs.overrides import flattened
from vibe_rl.configs.zoo.literals import parse_literal
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.configs.zoo.sb3_names import from_sb3
from vibe_rl.errors import UsageError

ZOO = """default:
  n_timesteps: !!float 3e4
  policy: 'MlpPolicy'

Walk-v0: &walking
  normalize: "{'norm_obs': False, 'norm_reward': True}"
  n_envs: 4
  n_timesteps: !!float 5e5
  n_steps: 64  # Each.
  batch_size: 32
  learning_rate: lin_2e-3
  clip_range: lin_0.3
  use_sde: True
  policy_kwargs: "dict(log_std_init=-1.5,
                       activation_fn=nn.ReLU,
                       net_arch=dict(pi=[48, 24], vf=[48, 24]))"

Run-v2:
  <<: *walking
  learning_rate: 5e-4
  normalize: true
  frame_stack: 3

atari:
  vec_env_wrapper:
    - planted.Wrapper: {skip: 2}
  policy: LnPolicy
"""


def settings(args, text=ZOO, name="ppo.yml"):
    Path(name).write_text(text)
    return flattened(parse_train([*args.split(), "--config", name], prog="x").config)


def holds(found, **wanted):
    by_field = {key.rpartition(".")[2]: value for key, value in reversed(found.items())}
    assert {name: by_field[name] for name in wanted} == wanted


def translated(algorithm, policy="MlpPolicy", **arguments):
    return from_sb3(algorithm, arguments, n_envs=4, total_timesteps=1000, policy=policy)


def test_a_section_is_translated(caplog):
    holds(
        settings("--env-id Walk-v0"),
        total_timesteps=500_000, num_envs=4, n_steps=64, n_minibatches=8, lr=2e-3, clip_eps=0.3,
        lr_schedule="linear", clip_schedule="linear", normalize_obs=False, normalize_reward=True,
        hidden_sizes=(48, 24), activation="relu", log_std_init=-1.5, eval_every=50_000,
        use_sde=True,
    )  # fmt: skip
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "lines", "wanted"),
    [
        (
            "ppo_lstm",
            "policy: CnnLstmPolicy; n_steps: 256; policy_kwargs: dict(enable_critic_lstm=False)",
            {"recurrent_cell": "lstm", "critic_lstm": "absent", "sequence_length": 128},
        ),
        (
            "a2c",
            "policy_kwargs: dict(net_arch=dict(pi=[8], vf=[]), ortho_init=False); "
            "normalize: dict(clip_obs=5, epsilon=0.1)",
            {"critic_sizes": (0,), "ortho_init": False, "clip_obs": 5, "normalize_eps": 0.1},
        ),
        ("td3", "gamma: 0.9", {"action_noise": None, "hidden_sizes": (400, 300)}),
        (
            "ddpg",
            "noise_type: ornstein-uhlenbeck; noise_std: 0.5; train_freq: [2, episode]; "
            "gradient_steps: -1",
            {"action_noise": "ou", "action_noise_std": 0.5, "train_freq_unit": "episode"},
        ),
        (
            "tqc",
            "replay_buffer_class: HerReplayBuffer; replay_buffer_kwargs: dict(n_sampled_goal=3); "
            "normalize: true; top_quantiles_to_drop_per_net: 5",
            {"hindsight_share": 0.75, "normalize_reward": True, "top_quantiles_to_drop": 5},
        ),
        (
            "crossq",
            "use_sde: true; policy_kwargs: dict(use_expln=True, log_std_init=-1)",
            {"use_expln": True, "log_std_init": -1, "critic_sizes": (1024, 1024)},
        ),
    ],
)
def test_each_algorithm_has_a_file(name, lines, wanted, caplog):
    holds(settings("", "\n  ".join(["Walk-v0:", *lines.split("; ")]), f"{name}.yml"), **wanted)
    assert not caplog.messages


def test_the_atari_wrapper_becomes_the_games_own_options():
    text = """atari:
      n_timesteps: 1e4
      frame_stack: 3
      env_wrapper:
        - stable_baselines3.common.atari_wrappers.AtariWrapper: {clip_reward: false}
    """
    found = settings("--env-id PongNoFrameskip-v4", text)
    holds(found, stack_num=3, clip_rewards=False, frame_stack=1)
    assert not found.get("env_wrappers")
    raw = settings("--env-id ale_py:PongNoFrameskip-v4", text)
    assert raw["runner.frame_stack"] == 3 and "AtariWrapper" in raw["env_wrappers"][0]


def test_anchors_and_later_sources():
    holds(
        settings("--env-id gymnasium:Run-v2 --algo.gamma 0.5"),
        lr=5e-4, lr_schedule="constant", clip_schedule="linear", normalize_obs=True, frame_stack=3,
        gamma=0.5,
    )  # fmt: skip


def test_what_is_left_out_takes_their_defaults_and_not_the_presets(caplog):
    Path("own.ini").write_text("[algo]\ngamma = 0.5")
    holds(
        settings("cartpole_ppo --config own.ini", name="tuned.yml"),
        env_id="CartPole-v1", total_timesteps=30_000, num_envs=1, n_steps=2048, n_minibatches=32,
        lr=3e-4, lr_schedule="constant", ent_coef=0, vf_coef=1, normalize_obs=False, gamma=0.5,
    )  # fmt: skip
    assert "no section for CartPole-v1" in caplog.text


def test_exploration_follows_the_final_budget():
    text = "Walk-v0:\n  n_timesteps: 1e4\n  exploration_fraction: 0.25"
    holds(settings("", text, "my-dqn.yml"), env_id="Walk-v0", epsilon_decay_steps=2500)
    holds(settings("--runner.total_timesteps 400", text, "qr-dqn.yml"), epsilon_decay_steps=100)


def test_in_python_the_environment_chooses_the_section(monkeypatch):
    monkeypatch.setattr(training, "run_training", lambda name, config, *_, **__: config)
    Path("ppo.yml").write_text(ZOO)
    assert vibe_rl.train("ppo.yml", env="Run-v2").runner.frame_stack == 3


def test_all_that_is_unsupported_is_named_and_nothing_is_imported(monkeypatch):
    Path("planted.py").write_text("")
    monkeypatch.syspath_prepend(".")
    message = r"yml:25: vec_env_wrapper .*planted.Wrapper.*\nppo.yml:27: policy is LnPolicy"
    with pytest.raises(UsageError, match=message):
        settings("--env-id ALE/Pong-v5")
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("args", "line", "message"),
    [
        ("ppo", "n_step: 3", r"zoo.yml:3: ppo has no setting n_step. Did you mean n_steps\?"),
        ("ppo", "learning_rate: lin_fast", "zoo.yml:3: learning_rate must be a finite number"),
        ("ppo", "ent_coef: lin_0.1", "zoo.yml:3: ent_coef must be a finite number"),
        ("ppo", "n_envs: 0", "zoo.yml:3: n_envs must be at least 1"),
        ("ppo", "normalize: dict(norm_ob=True)", "zoo.yml:3: .* Did you mean norm_obs"),
        ("ppo", "policy_kwargs: dict(a=open('made', 'w'))", "zoo.yml:3: .* would have to be run"),
        ("ppo", "policy_kwargs: dict(net_arch=[8]", "zoo.yml:3: Cannot read policy_kwargs"),
        ("ppo", "policy_kwargs: {netarch: [8]}", "zoo.yml:3: .* Did you mean net_arch"),
        ("sac", "train_freq: [1, day]", "zoo.yml:3: train_freq must be a number"),
        ("td3", "noise_type: pink", "zoo.yml:3: There is no noise_type pink"),
        ("q_learning", "", "serves ppo"),
        ("", "", "does not say the algorithm"),
        (
            "ppo --env-id Walk-v1",
            "",
            "no section for Walk-v1, and no default. Did you mean Walk-v0",
        ),
        ("ppo --config zoo.yml", "", "both Zoo files"),
    ],
)
def test_a_mistake_is_placed_in_the_files_own_words(args, line, message):
    with pytest.raises(UsageError, match=message):
        settings(args, f"Walk-v0:\n  n_timesteps: 100\n  {line}", "zoo.yml")
    assert not Path("made").exists()


@pytest.mark.parametrize("algorithm", SB3_DEFAULTS)
def test_the_defaults_need_no_warning(algorithm, caplog):
    policy = "MlpLstmPolicy" if algorithm == "ppo_lstm" else "MlpPolicy"
    assert translated(algorithm, policy) == translated(algorithm, policy, **SB3_DEFAULTS[algorithm])
    assert not caplog.messages


def test_their_steps_move_every_environment():
    holds(
        translated("dqn", train_freq=(8, "step"), gradient_steps=-1, target_update_interval=10),
        num_envs=4, train_freq=32, gradient_steps=32, target_update_freq=8, double_q=False,
        epsilon_decay_steps=100, warmup_steps=100, hidden_sizes=(64, 64), cnn_channels=(),
    )  # fmt: skip


def test_networks_and_temperature():
    relu = type("ReLU", (), {})
    holds(translated("a2c", policy_kwargs={"activation_fn": relu}), activation="relu")
    holds(translated("ppo", "CnnPolicy"), hidden_sizes=(), cnn_features=512)
    holds(translated("sac", "MultiInputPolicy"), cnn_channels=(32, 64, 64), cnn_features=256)
    holds(translated("qrdqn", n_steps=3), n_quantiles=200, max_grad_norm=None, n_step=3)
    holds(translated("sac", ent_coef="auto_0.1"), autotune_alpha=True, init_alpha=0.1)
    holds(translated("sac", ent_coef=0.2, learning_rate=1), autotune_alpha=False, alpha_lr=1)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "words"),
    [
        ("ppo", {"batch_size": 100}, "82 minibatches of 99"),
        ("ppo", {"policy_kwargs": {"squash_output": True}}, "squash_output"),
        ("ppo", {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}}, "has amsgrad"),
        ("a2c", {"rms_prop_eps": 1e-3, "use_rms_prop": False}, "rms_prop_eps"),
        ("dqn", {"policy_kwargs": {"optimizer_class": "th.optim.Adagrad"}}, "uses Adam"),
        ("sac", {"gradient_steps": 2, "target_update_interval": 2, "tau": 0.19}, "tau of 0.1"),
        ("sac", {"use_sde": True, "train_freq": (1, "episode")}, "keeps its noise for 64"),
    ],
)
def test_a_departure_is_warned_of(algorithm, arguments, words, caplog):
    translated(algorithm, **arguments)
    assert words in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"tau": 1.5}, "tau must be above 0 and at most 1"),
        ({"replay_buffer_class": "Mine"}, "replay_buffer_class is Mine"),
        ({"policy_kwargs": {"activation_fn": "nn.Mish"}}, "is Mish"),
        ({"policy_kwargs": {"features_extractor_class": dict}}, "PyTorch modules"),
        ({"policy_kwargs": {"net_arch": {"pi": [8]}}}, "a list of widths"),
    ],
)
def test_another_algorithm_or_network_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        translated("dqn", **arguments)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=3)


@given(st.dictionaries(st.text(max_size=3), st.recursive(SCALARS, st.lists, max_leaves=4)))
def test_a_literal_reads_back(value):
    assert parse_literal(repr(value), "x") == value


@given(st.lists(st.sampled_from([*"()[]{}=,:-*.1a'", "dict(", "(" * 300, "-" * 3000, "\0"])))
def test_any_text_is_a_literal_or_a_usage_error(pieces):
    try:
        parse_literal("".join(pieces), "x")
    except UsageError as error:
        assert str(error).startswith("Cannot read x")

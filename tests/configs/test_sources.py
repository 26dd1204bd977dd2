"""Files, variables, flags and dicts: one meaning, one order, and errors that say where."""

import json
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import vibe_rl
from vibe_rl import training
from vibe_rl.cli import main, resume
from vibe_rl.configs import PRESETS, cli
from vibe_rl.configs.flags import parse_train
from vibe_rl.configs.formats.ini_file import parse_ini
from vibe_rl.configs.formats.yaml_file import parse_yaml
from vibe_rl.errors import UsageError

FLAGS = (
    "dqn --env-id FrozenLake-v1 --algo.lr 1e-3 --algo.hidden_sizes 32,16 --algo.double_q false "
    "--algo.huber_delta none --runner.total_timesteps 2e4 --env-kwargs map_name=8x8 rate=5e-1"
)
FILES = {
    "a.yaml": """algorithm: dqn
env_id: FrozenLake-v1
algo:
  lr: 1e-3
  hidden_sizes: [32, 16]
  double_q: false
  huber_delta: null
runner:
  total_timesteps: 2e4
env_kwargs:
  map_name: 8x8
  rate: 5e-1
""",
    "untidy.YML": """---
# A comment

Preset: 'DQN'  # and another
ENV-ID: "FrozenLake-v1"
Algo: {LR: "1e-3", hidden-sizes: "32, 16", double_q: No, huber_delta: None}
runner.total_timesteps: 20_000
runner:
env_kwargs: {map_name: '8x8', rate: .5}
""",
    "a.ini": """algorithm = dqn
env_id = FrozenLake-v1
[algo]
lr = 1e-3
hidden_sizes = 32, 16
double_q = false
huber_delta = none
[runner]
total_timesteps = 2e4
[env_kwargs]
map_name = 8x8
rate = 5e-1
""",
    "untidy.cfg": """; A comment
[DEFAULT]
Algorithm: DQN
env_id="FrozenLake-v1" ; and another

[ Algo ]  # here too
    LR = '0.001'
    hidden_sizes =
        32
        16
    double_q = off
    huber_delta =
[RUNNER]
total-timesteps = 20_000
[env_kwargs]
MAP_NAME = "8x8"
rate = ".5" # half""",
    "a.json": """{"algorithm": "dqn", "env_id": "FrozenLake-v1", "runner.total_timesteps": 2e4,
"algo": {"lr": 1e-3, "hidden_sizes": [32, 16], "double_q": false, "huber_delta": null},
"env_kwargs": {"map_name": "8x8", "rate": 0.5}}""",
}


def load(name, text, *args):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return parse_train([*args, "--config", name], prog="x").config


def printed(capsys, *args):
    with pytest.raises(SystemExit, match="0"):
        main(["train", *args, "--print-config"])
    return capsys.readouterr().out


@pytest.mark.parametrize("name", FILES)
def test_every_format_and_encoding_means_what_the_flags_mean(name):
    wanted = cli(FLAGS.split())
    assert load(name, FILES[name]) == wanted
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        assert load(name, FILES[name].replace("\n", "\r\n").encode(encoding)) == wanted


def test_an_environment_gets_plain_values_of_the_types_written():
    wanted = {"Size": 7, "id": "7", "on": False, "note": "a # b", "map": {"a": [1, None]}}
    texts = {
        "a.yaml": "env_kwargs: {Size: 07, id: '7', on: no, note: 'a # b', map: {a: [1, ~]}}",
        "a.ini": '[env_kwargs]\nSize=7\nid=\'"7"\'\non=no\nnote="a # b"\nmap={"a": [1, null]}',
    }
    for name, text in texts.items():
        found = load(name, text, "ppo").env_kwargs
        assert (repr(found), type(found["map"])) == (repr(wanted), dict)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "algo:\n\n  gama: 1", r"a.yaml:3: .* algo.gama. Did you mean algo.gamma\?"),
        ("a.ini", "[runner]\n;\nlr = 1", r"a.ini:3: .* runner.lr. Did you mean algo.lr\?"),
        ("a.json", '{"env_id": "\\":",\n"algo": {\n"learning_rate": 1}}', r"json:3: .* algo.lr\?"),
        ("a.yaml", "seed: 1", r"a.yaml:1: .* Did you mean runner.seed\?"),
        ("a.ini", "\n[runer]\nseed = 1", r"a.ini:2: .* Did you mean runner\?"),
        ("a.yaml", "algo:\n  gamma: 2", "a.yaml:2: algo.gamma must be at least 0 and at most 1"),
        ("a.ini", "[algo]\nlr = 0,001", "a.ini:2: algo.lr must be a finite number"),
        ("a.yaml", "runner:\n  seed: 1:30", "a.yaml:2: runner.seed must be a whole number"),
        ("a.yaml", "env_kwargs:\n  x: .nan", "a.yaml:2: env_kwargs.x is nan"),
        ("a.yaml", "\nalgorithm: dqn", "a.yaml:2: The config is for dqn, but ppo is ppo"),
        ("a.yaml", "algo: 3", "a.yaml:1: algo must hold settings by name"),
        (
            "a.yaml",
            "algo:\n  lr: 1\n  lr: 2",
            "a.yaml:3: lr appears twice; the first is at a.yaml:2",
        ),
        ("a.yaml", "algo: {lr: 1}\nAlgo.LR: 2", "a.yaml:2: algo.lr appears twice"),
        ("a.ini", "[algo]\nlr = 1\nLr = 1", "a.ini:3: algo.lr appears twice"),
        ("a.ini", "[algo]\n[ALGO]", "a.ini:2: algo appears twice"),
        ("a.ini", "[algo]\nlr 1", "a.ini:2: expected key = value"),
        ("a.yaml", "algo:\n\tlr: 1", "a.yaml:2: "),
        ("a.yaml", "- 1", "key: value"),
        ("a.yaml", "a: !!python/object/apply:os.mkdir [made]", "a.yaml:1: the tag"),
        ("a.yaml", b"# \xe9\n", "a.yaml: the text is not UTF-8"),
        ("a.toml", "[algo]", "Cannot tell the format of a.toml"),
    ],
)
def test_a_mistake_names_its_place(name, text, message):
    with pytest.raises(UsageError, match=message):
        load(name, text, "ppo")
    assert [path.name for path in Path().iterdir()] == [name]


def test_large_deep_and_self_multiplying_files_are_refused_at_once():
    bomb = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    merges = "a0: &a0 {}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12)
    )
    start = time.process_time()
    for name, text, message in [
        ("a.ini", "#" * (256 * 1024 + 1), "larger than 262,144 bytes"),
        ("a.yaml", "a:\n" + "- " * 50_000, "32 levels"),
        ("a.yaml", "a: &a [*a]", "32 levels"),
        ("a.yaml", bomb, "100,000 values"),
        ("a.yaml", merges, "100,000 values"),
    ]:
        with pytest.raises(UsageError, match=message):
            load(name, text, "ppo")
    assert time.process_time() - start < 5


def test_precedence_and_the_origins_that_are_printed(monkeypatch, capsys):
    Path("a.yaml").write_text("algo:\n  lr: 1\n  gamma: 0.1\n  vf_coef: 1\n  ent_coef: 1")
    Path("b.ini").write_text("[algo]\nlr = 2\ngamma = 0.2\nvf_coef = 2")
    monkeypatch.setenv("VIBE_RL_ALGO__LR", "3")
    monkeypatch.setenv("VIBE_RL_ALGO__GAMMA", "3e-1")
    monkeypatch.setenv("VIBE_RL_ENV_KWARGS__MAX_STEPS", "9")
    monkeypatch.setenv("VIBE_RL_RUNNER__SEED", "")
    args = "cartpole_ppo --algo.lr 4 --config a.yaml --config b.ini --runner.total_timesteps 1e6"
    text = printed(capsys, *args.split())
    assert {" ".join(line.split()) for line in text.splitlines()} >= {
        "algo.lr: 4.0 # flag",
        "algo.gamma: 0.3 # VIBE_RL_ALGO__GAMMA",
        "env_kwargs.max_steps: 9 # VIBE_RL_ENV_KWARGS__MAX_STEPS",
        "algo.vf_coef: 2.0 # b.ini:4",
        "algo.ent_coef: 1.0 # a.yaml:5",
        "algo.num_envs: 8 # preset cartpole_ppo",
        "runner.seed: 0 # default",
        "runner.log_interval: 10000 # scaled with the budget",
    }
    assert not Path("runs").exists()
    wanted = cli(args.split())
    monkeypatch.delenv("VIBE_RL_ALGO__LR")
    assert load("printed.yaml", text) == wanted


def test_a_bad_variable_is_named(monkeypatch, caplog):
    monkeypatch.setenv("VIBE_RL_LR", "1")
    assert cli(["ppo"]) == PRESETS["ppo"][1]
    assert "Ignoring VIBE_RL_LR" in caplog.text
    monkeypatch.setenv("VIBE_RL_ALGO__GAMA", "1")
    with pytest.raises(UsageError, match=r"^VIBE_RL_ALGO__GAMA: .* algo.gamma\?"):
        vibe_rl.train("cartpole_ppo")


def test_in_python_variables_win_over_presets_and_files_only(monkeypatch):
    monkeypatch.setattr(training, "run_training", lambda name, config, *_, **__: config.algo.lr)
    from_flags = cli(["ppo", "--algo.lr", "4"])
    monkeypatch.setenv("VIBE_RL_ALGO__LR", "3")
    Path("a.yaml").write_text(FILES["a.yaml"])
    for config in ("ppo", PRESETS["ppo"][1], "a.yaml", Path("a.yaml"), {"preset": "ppo"}):
        assert vibe_rl.train(config) == 3
        assert vibe_rl.train(config, overrides={"algo.lr": 4}) == 4
    assert vibe_rl.train({"preset": "ppo", "algo.lr": 4}) == vibe_rl.train(from_flags) == 4


def test_resume_ignores_variables(monkeypatch):
    seen = []
    monkeypatch.setattr(resume, "train_and_report", lambda name, config, *_: seen.append(config))
    monkeypatch.setenv("VIBE_RL_ALGO__LR", "3")
    Path("config.json").write_text(FILES["a.json"])
    assert main(["resume", "."]) == 0
    assert seen[0].algo.lr == 1e-3
    assert cli(["--config", "."]).algo.lr == 3


PIECES = [*"[]{}:=,#;'\"&*!|>-?% \n\t\r\\1a.", "algo", "lr", "env_kwargs", "<<: ", "!!int ", "\0"]


@pytest.mark.parametrize("name", ["a.yaml", "a.ini", "a.json"])
@given(data=st.binary() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_file_gives_a_config_or_an_error_that_names_it(name, data):
    try:
        load(name, data, "ppo")
    except UsageError as error:
        assert name in str(error)


WORDS = st.text("abc #;:=,-é", max_size=6)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e15, 1e15) | WORDS


@given(st.dictionaries(WORDS, st.recursive(VALUES, st.lists, max_leaves=4), max_size=4))
def test_yaml_reads_what_pyyaml_writes(values):
    assert parse_yaml(yaml.safe_dump(values), "a") == values


@given(st.dictionaries(st.text("abc_", min_size=1), VALUES, max_size=4))
def test_ini_reads_options_written_as_json(values):
    lines = [f"{key} = {json.dumps(x, ensure_ascii=False)} ; c" for key, x in values.items()]
    assert parse_ini("\n".join(["[env_kwargs]", *lines]), "a") == {"env_kwargs": values}


def test_an_indented_ini_section_is_not_part_of_the_value_above():
    found = parse_ini("[env_kwargs]\nmap = big\n  [runner]\n  seed = 3", "a")
    assert found == {"env_kwargs": {"map": "big"}, "runner": {"seed": "3"}}

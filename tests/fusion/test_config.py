"""Reading FUSION's files, variables and flags. Nothing here compiles."""

import json
import pickle
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from vibe_rl.cli import main
from vibe_rl.configs.formats.ini_file import parse_ini
from vibe_rl.errors import UsageError
from vibe_rl.fusion import load_config, run_train
from vibe_rl.fusion.runs import caveats, check_config, runs_of
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import as_sim_dict, read_configs
from vibe_rl.fusion.settings.experiment import ALGORITHMS, translate_all
from vibe_rl.fusion.settings.simulation import loads_of, simulation_of

PPO_YAML = """\
SimEnv:
  normalize: true
  n_timesteps: 1e6
  policy: 'MultiInputPolicy'
  learning_rate: 0.0003
  n_steps: 24
  batch_size: 8
  gamma: 0.98
  policy_kwargs: "dict(activation_fn=nn.ReLU,
                       net_arch=dict(pi=[6], vf=[6]))"
  device: cuda
"""
TABLE = {"MINE": {rate: {"QPSK": {"max_length": 900, "slots_needed": 3}} for rate in (100, 200)}}


def experiment(source, overrides=None):
    return translate_all(as_sim_dict(source, overrides))["s1"].experiment


@pytest.fixture
def printed(capsys):
    def settings_of(*args):
        assert main(["train", "--config", "config.ini", *args, "--print-config"]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return settings_of


def test_values_have_their_types_and_a_clean_file_has_no_notice(ini, notices):
    sim_dict = load_config(ini())
    assert (sim_dict["k_paths"], sim_dict["holding_time"], sim_dict["snr_type"]) == (2, 0.2, None)
    assert sim_dict["is_grooming_enabled"] is False
    assert sim_dict["request_distribution"] == {"100": 0.75, "200": 0.25}
    assert sim_dict["phi"] == {"QPSK": 1, "16-QAM": 0.68}
    assert sim_dict["s1"] is sim_dict.get("s1") is sim_dict
    assert (sim_dict.get("k_paths"), sim_dict.get("s2", 7)) == (2, 7)
    assert pickle.loads(pickle.dumps(sim_dict)).origins == sim_dict.origins
    assert notices() == []


def test_a_file_as_people_save_it_reads_like_a_clean_one(ini):
    clean, text = load_config(ini()), Path("config.ini").read_text()
    text = text.replace("k_paths = 2", "K_Paths: 2  # two\n\n; more").replace("False", "no")
    text = text.replace("[rl_settings]", "[RL_Settings]").replace("0.75, ", "0.75,\n    ")
    Path("config.ini").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config("config.ini") == clean


def test_one_notice_names_all_that_would_change_the_result(ini, notices):
    changes = {"snr_type": "xt_calculation", "max_segments": 4, "feature_extractor": "path_gnn"}
    changes |= {"mod_assumption_path": "data/gone.json", "xt_noise": False, "my_switch": 3}
    changes |= {"algorithm": "ppo", "optimize": True}
    sim_dict = load_config(ini("[s2]\nk_paths = 3", path_algorithm="dqn", **changes))
    translate_all(as_sim_dict(sim_dict))
    notice, of_the_run = notices()
    assert of_the_run.endswith("Without effect on this dqn run: erlang_step, phi.")
    named = re.findall(r"config\.ini:\d+: (\w+) =", notice)
    assert sorted(named) == sorted(changes.keys() - {"xt_noise"})
    assert "config.ini:10: max_segments = 4" in notice
    assert "built-in DEFAULT modulation table" in notice


@pytest.mark.parametrize(
    "source",
    [
        {"s1": {"s1": {"k_paths": 2}}},
        {"routing_settings": {"k_paths": 2}},
        {"s1": {"routing_settings": {"k_paths": 2}}},
    ],
)
def test_a_nested_dict_keeps_its_keys(source):
    assert as_sim_dict(source)["k_paths"] == 2


def test_blocking_that_no_agent_can_change_is_explained(ini):
    ini(erlang_start=16, erlang_stop=16)
    assert list(caveats(experiment("config.ini"))) == []
    changes = {"request_distribution": {"100": 0.75, "400": 0.25}, "c_band": 6, "erlang_stop": 36}
    unserved, short = caveats(experiment("config.ini", changes))
    assert unserved.startswith("25% of requests")
    assert "num_requests is 16, and at 36 Erlang 36 arrive" in short


def test_a_key_in_two_sections_takes_the_later_value_and_says_so(ini, notices):
    assert load_config(ini("[ml_settings]\nguard_slots = 2"))["guard_slots"] == 2
    assert "guard_slots = 2: it replaces that at config.ini:22" in notices()[0]


def test_each_source_wins_over_those_before(ini, printed, monkeypatch):
    ini(path_algorithm="ppo", gamma=0.1, alpha_start=0.01)
    Path("ppo.yml").write_text(PPO_YAML)
    assert (printed()["algo.gamma"], printed()["algo.lr"]) == (0.1, 0.01)
    found = printed("--config", "ppo.yml")
    assert (found["algo.gamma"], found["algo.lr"], found["algo.n_minibatches"]) == (0.98, 3e-4, 3)
    assert (found["algo.hidden_sizes"], found["algo.activation"]) == ([6], "relu")
    assert found["runner.total_timesteps"] == 72  # Whole rollouts that cover 4 episodes of 16.
    monkeypatch.setenv("FUSION_GAMMA", "0.5")
    monkeypatch.setenv("FUSION_K_PATHS", "3")
    monkeypatch.setenv("FUSION_HOME", "/opt/fusion")
    found = printed("--config", "ppo.yml")
    assert (found["algo.gamma"], found["env_kwargs.k_paths"]) == (0.5, 3)
    found = printed("--gamma", "0.6", "--k-paths=1", "--config", "ppo.yml", "--penalty", "-2")
    assert [found[f"env_kwargs.{name}"] for name in ("k_paths", "penalty")] == [1, -2]
    assert found["algo.gamma"] == 0.6
    assert printed("--algo.gamma", "0.7", "--gamma", "0.6")["algo.gamma"] == 0.7
    assert load_config("config.ini", {"k_paths": 5, "gamma": None})["k_paths"] == 5
    sim_dict = load_config("config.ini", {"hyperparams_path": "ppo.yml"})
    assert experiment(sim_dict).config.algo.gamma == 0.5
    sim_dict["gamma"] = 0.25
    assert experiment(sim_dict).config.algo.gamma == 0.25


def test_files_are_found_where_fusion_keeps_them(ini, monkeypatch, tmp_path):
    ini(network="USNet", path_algorithm="ppo", mod_assumption="MINE")
    for folder in ("data/raw", "fusion/configs/hyperparams", "elsewhere"):
        Path(folder).mkdir(parents=True)
    Path("ring.txt").rename("data/raw/us_network.txt")
    Path("data/mods.json").write_text(json.dumps(TABLE))
    Path("fusion/configs/hyperparams/ppo_USNet.yml").write_text(PPO_YAML)
    text = Path("config.ini").read_text() + "[s1]\nmod_assumption_path = data\\mods.json"
    Path("fusion/configs/run.ini").write_text(text)
    monkeypatch.chdir("elsewhere")
    config = experiment(tmp_path / "fusion/configs/run.ini").config
    assert config.algo.n_steps == 24
    assert config.env_kwargs["topology"] == [[0, 1, 300], [0, 3, 600], [1, 2, 400], [2, 3, 500]]
    assert config.env_kwargs["modulation"] == json.loads(json.dumps(TABLE))


def test_fusions_nsfnet_counts_from_0_and_rounds_down():
    options = simulation_of(as_sim_dict({})).options
    assert len(options["topology"]) == 22
    assert [options["topology"][at] for at in (0, -1)] == [[0, 1, 1000], [12, 13, 100]]
    assert (options["shared_fibre"], options["truncate_holding"]) == (True, False)
    even = simulation_of(as_sim_dict({"network": "cost239", "const_link_weight": True}))
    assert even.env_id == "Optical-COST239-v0"
    assert {km for *_, km in even.options["topology"]} == {1}


def test_sections_loads_and_trials_each_make_runs(ini):
    ini("[s2]\npath_algorithm = ucb_bandit\nerlang_start = 30", erlang_stop=30, n_trials=2, seed=5)
    sections = translate_all(as_sim_dict("config.ini"))
    runs = runs_of({name: one.experiment for name, one in sections.items()})
    names = [f"s{s}_erlang_{e}_trial_{t}" for s, e in ((1, 20), (1, 30), (2, 30)) for t in (1, 2)]
    assert [run.name for run in runs] == names
    assert [run.config.env_kwargs["load"] for run in runs] == [20, 20, 30, 30, 30, 30]
    assert [run.config.runner.seed for run in runs] == [5, 6] * 3
    assert type(runs[-1].config.algo).__name__ == "UCBBanditConfig"
    assert experiment("config.ini", {"erlang_start": 50}).loads == [50]
    assert experiment("config.ini", {"env_kwargs.load": 7}).loads == [7]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_gets_its_keys_and_passes_a_runs_checks(ini, algorithm):
    given = {"gamma": 0.3, "alpha_start": 0.02, "epsilon_start": 0.4, "conf_param": 5}
    config = experiment(ini(path_algorithm=algorithm, path_levels=2, **given)).config
    check_config(config, None)
    wanted = {"gamma": 0.3, "lr": 0.02, "epsilon_start": 0.4, "ent_coef": 0.4, "confidence": 5}
    found = {name: getattr(config.algo, name) for name in wanted if hasattr(config.algo, name)}
    assert found and found.items() <= wanted.items()
    assert config.runner.total_timesteps == 64 + (algorithm == "a2c")  # Its rollouts are of 5.
    ends = ("source", "destination") * (algorithm in keys.TABULAR)
    assert config.algo.obs_keys == ends + ("is_congested",) * (algorithm == "q_learning")


def test_a_bandit_can_see_path_congestion(ini):
    config = experiment(ini(), {"algo.obs_keys": "paths_cong"}).config
    check_config(config, None)
    assert "paths_cong" in config.env_kwargs["observation"]


def test_which_schedules_move(ini):
    rates = {"alpha_start": 0.4, "alpha_end": 0.2, "epsilon_start": 0.8, "epsilon_end": 0.3}

    def values(algorithm, **more):
        one = experiment(ini(path_algorithm=algorithm, decay_rate=0.5, **rates), more)
        return {
            k: [round(x.at(16 * n + 15), 6) for n in (0, 1, 2, 9)] for k, x in one.schedules.items()
        }

    lr = [0.4, 0.35, 0.3, 0.2]
    assert values("q_learning") == {"lr": lr, "epsilon_start": [0.8, 0.4, 0.2, 0.001563]}
    assert values("dqn") == {"lr": lr, "epsilon_start": [0.8, 0.4, 0.3, 0.3]}
    assert values("a2c", alpha_update="exp_decay", epsilon_update="linear_decay") == {
        "lr": [0.4, 0.2, 0.2, 0.2],
        "ent_coef": [0.8, 0.675, 0.55, 0.3],
    }
    assert values("dqn", **{"algo.lr_schedule": "linear", "algo.epsilon_decay_steps": 9}) == {}
    assert values("ppo", alpha_end=0.4, epsilon_end=0.8, **{"algo.lr": 0.9}) == {}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": "NSFNett"}, "config.ini:14: network is 'NSFNett'.*Did you mean nsfnet"),
        ({"network": "USNet"}, "config.ini:14: .*data/raw/us_network.txt"),
        ({"network": "apart.txt"}, "apart.txt:3: the network is disconnected"),
        ({"network": "negative.txt"}, "negative.txt:2: a length is a positive"),
        ({"network": "loop.txt"}, "loop.txt:2: a self-loop"),
        ({"request_distribution": '{"100": 0.7}'}, "config.ini:9: .*request_distribution must sum"),
        ({"request_distribution": '{"30": 1}'}, "config.ini:9: .*no entry for 30 Gb/s"),
        ({"request_distribution": "open('x', 'w')"}, "config.ini:9: .*would have to be run"),
        ({"k_paths": 0}, "config.ini:18: k_paths must be at least 1"),
        ({"k_path": 3}, "config.ini:33: .*Did you mean k_paths"),
        ({"erlang_stop": 5}, "config.ini:4: erlang_stop is 5"),
        ({"erlang_stop": 30, "erlang_step": 0}, "config.ini:5: erlang_step"),
        ({"erlang_stop": 30, "n_trials": 501}, "1,002 runs, and the limit is 1,000"),
        (
            {"mod_assumption": "MINE", "mod_assumption_path": "gone"},
            "config.ini:34: .*Only DEFAULT",
        ),
        ({"path_algorithm": "first_fit"}, "config.ini:29: path_algorithm"),
        ({"obs_space": "obs_9"}, "config.ini:30: obs_space"),
        ({"is_training": False, "path_model": "x/best.zip"}, "config.ini:34: .*vibe-rl blocking"),
        ({"more": "[s2]\nis_training = False"}, "is_training is False"),
        ({"epsilon_update": "softmax"}, "config.ini:33: epsilon_update"),
        ({"epsilon_update": "exp_decay"}, "config.ini:33: .*decay_rate"),
        ({"epsilon_start": 2}, "config.ini:33: algo.epsilon_start must be"),
        ({"path_algorithm": "q_learning", "alpha_end": 2}, "config.ini:33: algo.lr must be"),
        ({"path_algorithm": "dqn", "hyperparams_path": "ppo.yml"}, "ppo.yml:9: policy_kwargs"),
        ({"more": "  [s2]\nc_band = 1"}, "No request can ever be served"),
        ({"more": "[s2]\nc_band = 1"}, "No request can ever be served"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(ini, capsys, changes, message):
    Path("apart.txt").write_text("0 1 5\n1 2 5\n3 4 5\n")
    Path("negative.txt").write_text("0 1 5\n1 2 -5\n")
    Path("loop.txt").write_text("0 1 5\n1 1 5\n")
    Path("ppo.yml").write_text(PPO_YAML)
    ini(**changes)
    before = set(Path().iterdir())
    assert main(["train", "--config", "config.ini"]) == 2
    assert re.search(f"error: .*({message})", capsys.readouterr().err)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "args",
    [
        "--config ppo.yml",
        "--config tuned.yml",
        "ppo --config short.yml",
        "--config ppo.yml --env-id Optical-NSFNET-v0",
    ],
)
def test_hyperparameters_alone_ask_for_the_ini_file(args, capsys):
    Path("ppo.yml").write_text(PPO_YAML)
    Path("tuned.yml").write_text(PPO_YAML)
    Path("short.yml").write_text("SimEnv:\n  gamma: 0.9\n")
    assert main(["train", *args.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(r"need its INI file too.*--config config.ini --config \w+.yml$", line)
    assert not Path("runs").exists()


def test_hyperparameters_alone_serve_an_environment_of_their_name(capsys):
    Path("ppo.yml").write_text(PPO_YAML)
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--config", "ppo.yml", "--env-id", "mine:SimEnv", "--print-config"])
    assert yaml.safe_load(capsys.readouterr().out)["algo.n_steps"] == 24


def test_mistakes_on_the_command_line(ini, capsys, monkeypatch):
    ini()
    for args, message in (
        ("--config config.ini --k_pathz 3", "Did you mean --k_paths?"),
        ("--config config.ini --k_paths many", "--k_paths: k_paths must be a whole number"),
        ("--config config.ini --k_paths", "--k_paths needs a value"),
        ("--config gone.ini", "gone.ini"),
        ("--k_paths 3", "Name a FUSION INI file"),
    ):
        assert run_train.main(args.split()) == 2
        assert message in capsys.readouterr().err
    monkeypatch.setenv("FUSION_C_BAND", "wide")
    assert run_train.main(["--config_path", "config.ini"]) == 2
    assert "FUSION_C_BAND: c_band must be" in capsys.readouterr().err
    assert run_train.main(["--help"]) == 0
    assert "--use_unified_env false" in capsys.readouterr().out


def test_the_docs_name_every_modelled_key():
    page = (Path(__file__).parents[2] / "docs/fusion.md").read_text()
    assert [key for key in keys.DEFAULTS if f"`{key}`" not in page] == []


@given(st.integers(1, 10**4), st.integers(1, 999), st.integers(0, 30))
def test_the_last_load_is_the_stop(start, step, count):
    stop = (start + count * step) / 10
    sim_dict = {"erlang_start": start / 10, "erlang_step": step / 10, "erlang_stop": stop}
    loads = loads_of(as_sim_dict(sim_dict))
    assert (len(loads), loads[-1]) == (count + 1, stop)


PIECES = [*"{}[]\"',:.-/~ 019e\0é", "None", "nan", "True", "1e999", "dict("]


@settings(max_examples=100)
@given(
    st.sampled_from([*keys.DEFAULTS, "snr_type", "phi", "unheard_of"]),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
)
def test_any_value_is_read_or_refused_with_its_line(key, text):
    document = parse_ini(f"[general_settings]\n{key} = {text}", "a.ini")
    try:
        assert simulation_of(read_configs([document], {})).options["k_paths"] >= 1
    except UsageError as error:
        assert str(error).startswith("a.ini:2: ")

"""Sources of any size get an answer: the work is in proportion, or a limit is named."""

import difflib
import json
from pathlib import Path

import pytest
import yaml

from vibe_rl.cli import main
from vibe_rl.configs import PRESETS, TrainConfig, cli
from vibe_rl.configs.flags import parse_train
from vibe_rl.errors import UsageError
from vibe_rl.experiments.tuning.space import read_space
from vibe_rl.options import suggestion


def lines(layout, count):
    return "".join(layout.format(number) + "\n" for number in range(count))


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a method from here on, in the length of the list that it returns."""

    def count(owner, name):
        seen, method = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: seen.append(1) or method(*args))
        return seen

    return count


def test_an_option_costs_no_config_of_its_own(calls):
    Path("a.yaml").write_text("env_kwargs:\n" + lines("  k{}: 1", 20_000))
    built = calls(TrainConfig, "__post_init__")
    config = cli(["cartpole_ppo", "--config", "a.yaml"])
    assert config.env_kwargs == {f"k{number}": 1 for number in range(20_000)}
    assert len(built) < 5


def test_an_unknown_key_is_compared_once_for_all_of_fusions_sections(calls, capsys):
    sections = "".join(f"[s{number}]\n" for number in range(2, 6))
    Path("a.ini").write_text("[general_settings]\n" + lines("own_key_{} = 1", 50) + sections)
    words = calls(difflib.SequenceMatcher, "set_seq2")
    assert main(["train", "--config", "a.ini", "--print-config"]) == 0
    assert "a.ini:51: own_key_49 = 1" in capsys.readouterr().err
    assert len(words) <= 2 * 50  # A matcher's constructor calls it too.


def test_the_nearest_of_thousands_is_found_with_few_comparisons(calls):
    Path("ppo.yml").write_text(lines("Maze{}-v0: {{}}", 10_000))
    compared = calls(difflib.SequenceMatcher, "set_seq1")
    with pytest.raises(UsageError, match=r"Did you mean Maze8765-v0\?"):
        parse_train(["--config", "ppo.yml", "--env-id", "Mase8765-v0"], prog="train")
    assert len(compared) < 300
    assert suggestion("?", map(str, range(10_000))).endswith("98, 99 and 9,900 more.")


BEYOND = {
    "17,000 keys are not FUSION's, such as key16999, and the limit is 500": (
        "a.ini",
        "[general_settings]\n" + lines("key{} = 1", 17_000),
    ),
    "has 2,001 runs [sN]. The limit is 100": ("a.ini", "[rl_settings]\n" + lines("[s1{}]", 2000)),
    "a.ini:2: a is nested more than 32 levels": (
        "a.ini",
        f"[env_kwargs]\na={'[' * 600}{']' * 600}",
    ),
    "a.yaml:1: values are nested more than 32 levels": ("a.yaml", "a: " + "{a: " * 500),
    "with its aliases, it has more than 4,194,304 characters": (
        "a.yaml",
        f"env_kwargs:\n  a: &a {'x' * 100_000}\n  b: [{'*a,' * 50}]",
    ),
    "more than 100,000 keys": ("a.json", json.dumps(dict.fromkeys(map(str, range(100_001))))),
}


@pytest.mark.parametrize("message", BEYOND)
def test_a_file_beyond_a_limit_is_told_so(message, capsys):
    name, text = BEYOND[message]
    Path(name).write_text(text)
    assert main(["train", "ppo", "--config", name]) == 2
    assert message in capsys.readouterr().err


def test_thousands_of_flags_and_variables(capsys, monkeypatch):
    assert main(["train", "ppo", *["--env-kwargs", "a=1"] * 1001]) == 2
    assert "1,001 flags, and the limit is 1,000" in capsys.readouterr().err
    for number in range(300):
        monkeypatch.setenv(f"VIBE_RL_K{number}", "1")
    assert main(["train", "ppo", *(f"--algo.k{number}" for number in range(5000))]) == 2
    warning, error = capsys.readouterr().err.splitlines()
    assert "and 200 more" in warning and "no setting algo.k0" in error


def test_a_space_has_a_limit_on_its_choices_in_all():
    space = {f"env_kwargs.k{number}": {"choices": list(range(1000))} for number in range(6)}
    with pytest.raises(UsageError, match="6,000 choices in all, and the limit is 5,000"):
        read_space(space, PRESETS["cartpole_ppo"][1])


def test_any_name_of_an_option_is_printed_so_that_it_reads_back(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(["ppo", "--env-kwargs", "a: b=1", "c #d=2", "--print-config"])
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["env_kwargs.a: b"], printed["env_kwargs.c #d"]) == (1, 2)

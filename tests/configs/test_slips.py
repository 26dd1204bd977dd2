"""Files as people paste and export them are read, or the message names what to change."""

from pathlib import Path

import pytest

from vibe_rl.cli import main
from vibe_rl.configs import cli


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "```yaml\nalgo: {lr: 1}\n```", "Line 1 is a code fence"),
        ("a.yaml", "algo:\n  lr:\xa01\n  gamma: 1", "Line 2 has a no-break space"),
        ("a.yaml", "algo:\n  lr: 1\n\tgamma: 1", "Line 3 is indented with a tab"),
        ("a.json", "", "is empty"),
        ("a.json", '{\n\t// Fast\n\t"algo.lr": 1}', "Line 2 is a comment"),
        ("a.json", '{\n\t"algo.lr": 1,\n}', "Line 2 has a comma after the last item"),
    ],
)
def test_a_slip_that_does_not_parse_is_named(name, text, message, capsys):
    Path(name).write_text(text, encoding="utf-8")
    assert main(["train", "ppo", "--config", name]) == 2
    assert message in capsys.readouterr().err


def test_stray_spaces_change_nothing():
    Path("a.json").write_text('{"algorithm": " dqn "}')
    assert cli(["--config", "a.json"]) == cli(["dqn"])
    zoo = 'Walk-v0:\n  policy_kwargs: "dict(net_arch=[8,\xa04])"'
    Path("ppo.yml").write_text(zoo, encoding="utf-8")
    assert cli(["--config", "ppo.yml"]).algo.hidden_sizes == (8, 4)


def test_an_empty_file_and_a_quoted_switch_are_each_named_once(capsys):
    Path("a.yaml").write_text("# algo.lr: 1")
    Path("b.yaml").write_text("env_kwargs: {slippery: 'false', map: '8x8'}\nenv_kwargs.size: '7'")
    with pytest.raises(SystemExit, match="0"):
        main(["train", "ppo", "--config", "a.yaml", "--config", "b.yaml", "--print-config"])
    empty, quoted = capsys.readouterr().err.splitlines()
    assert empty.endswith("a.yaml holds no settings.")
    assert "b.yaml: the environment gets text for env_kwargs.slippery, env_kwargs.size." in quoted

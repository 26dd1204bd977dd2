"""A released run lacks the settings that came later, and counts as having their defaults."""

import dataclasses
import json
import shutil
from pathlib import Path

from vibe_rl.algorithms import DQN, DQNConfig, register
from vibe_rl.cli import main
from vibe_rl.plotting.groups import training_settings

RUN = Path(__file__).parent / "fc426f2" / "ppo"


def test_it_cannot_be_resumed_with_one_changed_and_groups_with_todays_runs(capsys):
    shutil.copytree(RUN, "run")
    resume = ["resume", "run", "--runner.total_timesteps", "192"]
    assert main([*resume, "--algo.weight_decay", "0.5"]) == 2
    assert "algo.weight_decay was null and is now 0.5" in capsys.readouterr().err

    assert main(["train", "--config", "run", "--run-dir", "again"]) == 0
    old, new = (json.loads(Path(name, "config.json").read_text()) for name in ("run", "again"))
    assert "optimizer" in new["algo"].keys() - old["algo"].keys()
    assert training_settings(old) == training_settings(new)


def test_seeds_that_each_start_from_their_own_source_are_one_group():
    one, two, other = (
        training_settings({"runner": {"init_from": source}})
        for source in ("/easy/seed_0", "/easy/seed_1", "/hard/seed_0")
    )
    assert one == two != other


def test_a_name_that_was_free_in_the_first_release_can_still_be_registered(registry):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class OwnConfig(DQNConfig):
        own: int = 1

    class Own(DQN):
        pass

    register("td3", OwnConfig, Own)
    flags = "--env-id CartPole-v1 --runner.total_timesteps 200 --runner.no-plot --algo.own 2"
    assert main(["train", "td3", *flags.split(), "--run-dir", "run"]) == 0
    assert main(["eval", "run", "--episodes", "1"]) == 0
    assert json.loads(Path("run/config.json").read_text())["algo"]["own"] == 2

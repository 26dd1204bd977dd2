"""A run holds the text of its environment's files, and needs none of them again."""

import json
import shutil
from pathlib import Path

import gymnasium
import pytest

import vibe_rl
from runs import contents, timeless_rows
from toys import GymToy, Toy
from vibe_rl.blocking import measure_blocking
from vibe_rl.cli import main
from vibe_rl.env import make, read_file
from vibe_rl.env.file_options import held_texts, tracked
from vibe_rl.errors import UsageError
from vibe_rl.plotting.groups import training_settings
from vibe_rl.run_dir import RunDir

NEAR = "a b 100\nb c 100\na c 100\n"
FAR = "a b 100\nb c 9000\na c 9000\n"  # Node c is beyond the reach of the table.
TABLE = {"DEFAULT": {"100": {"QPSK": {"max_length": 500, "slots_needed": 1}}}}
STAGE = 'name = "S"\ntime_limit = 6\nsegments = [{type = "flat", length = 40}]\n'
SHORT = "--runner.total_timesteps 32 --runner.log_interval 16 --runner.eval_every 0"
SHORT += " --runner.eval_episodes 1 --runner.checkpoint_interval 0 --runner.no-plot"
OPTIONS = "topology=net.txt modulation=m.json rates=100 load=1 k_paths=2 num_slots=20"
OPTIONS += " max_steps=8 warmup_requests=0 observation=obs_1"
OPTICAL = f"ucb_bandit --env-id Optical-NSFNET-v0 --env-kwargs {OPTIONS} {SHORT}".split()
LONGER = ["--runner.total_timesteps", "64"]


@pytest.fixture(autouse=True)
def files(scratch_directory):
    Path("net.txt").write_text(NEAR)
    Path("m.json").write_text(json.dumps(TABLE))


def moved(monkeypatch, name):
    """Take `name` to a directory without the files, and go there."""
    Path("away").mkdir()
    Path(name).rename(Path("away", name))
    monkeypatch.chdir("away")


def scored(capsys, *args):
    capsys.readouterr()
    assert main(["eval", *args, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def blocking(run):
    return {row["blocking"] for row in timeless_rows(run) if "blocking" in row}


class Paid(GymToy):
    """Its reward is the number in a file."""

    def __init__(self, held=None, opened=None):
        super().__init__(Toy(reward=float(read_file(held) if held else Path(opened).read_text())))
        self.observation_space = gymnasium.spaces.Box(0, 3, (1,))


@pytest.fixture
def paid(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Paid-v0", Paid, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, "Paid-v0", spec)
    Path("pay.txt").write_text("2")
    return f"ucb_bandit --env-id Paid-v0 --algo.bins 2 {SHORT} --env-kwargs".split()


def test_a_run_goes_on_with_its_own_network_whatever_becomes_of_the_files(capsys, monkeypatch):
    assert main(["train", *OPTICAL, *LONGER, "--run-dir", "whole"]) == 0
    assert main(["train", *OPTICAL, "--run-dir", "run"]) == 0
    expected = scored(capsys, "whole")
    assert RunDir.at("run").load_config()["env_kwargs"]["topology"] == "net.txt"

    Path("net.txt").write_text(FAR)
    again = ["--runner.resume", "--runner.total_timesteps", "48", "--run-dir", "run"]
    assert main(["train", *OPTICAL, *again]) == 0
    assert capsys.readouterr().err.count("topology net.txt has changed") == 1
    assert scored(capsys, "run", "--env-kwargs", "topology=net.txt")["blocking"] > 0

    moved(monkeypatch, "run")
    assert main(["resume", "run", *LONGER]) == 0
    assert "changed" not in capsys.readouterr().err
    assert blocking("run") == {0}
    assert timeless_rows("run")[-1] == timeless_rows("../whole")[-1]
    shutil.copy("run/artifacts/policy.safetensors", "alone.safetensors")
    vibe_rl.load_policy("alone.safetensors").save("saved.safetensors")
    assert scored(capsys, "saved.safetensors") == expected


@pytest.mark.slow
def test_blocking_and_repeats_use_the_copies_and_tell_networks_apart(monkeypatch):
    assert main(["train", *OPTICAL, "--run-dir", "run"]) == 0
    Path("net.txt").write_text(FAR)
    assert main(["train", "--config", "run", "--run-dir", "same"]) == 0
    anew = ["--env-kwargs", "topology=net.txt", "--run-dir", "other"]
    assert main(["train", "--config", "run", *anew]) == 0
    run, same, other = (RunDir.at(name).load_config() for name in ("run", "same", "other"))
    assert other["env_files"]["net.txt"] == FAR
    assert training_settings(run) == training_settings(same) != training_settings(other)
    moved(monkeypatch, "run")
    (result,) = measure_blocking(["run"], requests=200, warmup=0)
    assert result.blocking == 0


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "vibe_rl/"])
def test_a_stage_is_held_for_either_collector_and_for_videos(prefix, capsys, monkeypatch):
    Path("s.toml").write_text(STAGE)
    line = f"train a2c --env-id {prefix}Platformer-Hillside-v0 --env-kwargs stage=s.toml {SHORT}"
    small = "--algo.hidden_sizes 4 --algo.num_envs 1 --runner.num_envs 1 --algo.n_steps 8"
    assert main([*line.split(), *small.split(), "--run-dir", "run"]) == 0
    moved(monkeypatch, "run")
    Path("s.toml").write_text(STAGE.replace("6", "9"))
    assert main(["resume", "run", *LONGER]) == 0
    result = scored(capsys, "run", "--video")
    assert result["mean_length"] == 6
    assert Path(result["video"]).stat().st_size


def test_checkpoints_alone_refuse_another_file(paid, capsys):
    line = ["train", *paid, "held=pay.txt", "--runner.checkpoint_dir", "c"]
    assert main(line) == 0
    Path("pay.txt").write_text("3")
    before = contents(".")
    assert main([*line, "--runner.resume", *LONGER]) == 2
    assert "changed file: pay.txt" in capsys.readouterr().err
    assert contents(".") == before


def test_new_seeds_get_the_file_that_the_first_had(paid, capsys, monkeypatch):
    line = ["train", *paid, "held=pay.txt", "--run-dir", "p", "--workers", "1"]
    assert main([*line, "--seeds", "1", "--runner.checkpoint_dir", "p/saved"]) == 0
    moved(monkeypatch, "p")
    assert main(["resume", "p", "--seeds", "2", "--workers", "1", *LONGER]) == 0
    assert [scored(capsys, f"p/seed_{seed}")["mean_return"] for seed in (0, 1)] == [6, 6]


@pytest.mark.slow
def test_a_search_holds_its_own_files_and_those_of_its_space(paid, monkeypatch):
    Path("more.txt").write_text("5")
    Path("space.yaml").write_text("env_kwargs.held: [pay.txt, more.txt]")
    search = "--space space.yaml --trials 1 --seeds 1 --test-seeds 0 --workers 1 --no-prune"
    assert main(["tune", *paid, "held=pay.txt", *search.split(), "--run-dir", "s"]) == 0
    moved(monkeypatch, "s")
    assert main(["resume", "s", "--trials", "2", "--workers", "1"]) == 0
    rows = [row.split(",") for row in Path("s/trials.csv").read_text().splitlines()[1:]]
    assert [(row[3], float(row[2])) for row in rows] == [("pay.txt", 6), ("more.txt", 15)]


def test_a_file_that_an_environment_opens_itself_is_not_changed_in_silence(paid, capsys):
    assert main(["train", *paid, "opened=pay.txt", "--run-dir", "run"]) == 0
    assert main(["eval", "run"]) == 0
    assert "changed" not in capsys.readouterr().err
    Path("pay.txt").write_text("3")
    for command in (["eval", "run"], ["resume", "run", *LONGER]):
        assert main(command) == 0
        assert "env_kwargs.opened has changed" in capsys.readouterr().err


def test_a_run_that_holds_only_a_path_resumes_with_a_warning(capsys):
    shutil.copytree(Path(__file__).parents[1] / "optical" / "run_of_fc426f2", "run")
    assert main(["resume", "run", *LONGER]) == 0
    assert "holds only the path of net.txt" in capsys.readouterr().err
    Path("net.txt").unlink()
    assert scored(capsys, "run")["blocking"] == 0


def test_there_is_a_limit_to_what_is_held():
    Path("net.txt").write_bytes(NEAR.encode() + b"#" + b"\xe9" * 600_000)  # Six bytes in JSON.
    options = tracked({"topology": "net.txt"})
    make("Optical-NSFNET-v0", **options)
    with pytest.raises(UsageError, match=r"up to 3,145,728 bytes .* net\.txt"):
        held_texts(options.values())


@pytest.mark.parametrize("place", ["wrong", "other", "c"])
def test_a_refused_resume_of_seeds_changes_nothing(paid, place, capsys):
    line = ["train", *paid, "held=pay.txt", "--seeds", "1", "--workers", "1"]
    assert main([*line, "--run-dir", "p", "--runner.checkpoint_dir", "c"]) == 0
    if place == "other":
        another = ["--algo.confidence", "9", "--run-dir", "q", "--runner.checkpoint_dir", place]
        assert main([*line, *another]) == 0
    shutil.rmtree("c")
    before = contents(".")
    more = ["--runner.checkpoint_dir", place, "--seeds", "2", "--workers", "1", *LONGER]
    assert main(["resume", "p", *more]) == 2
    assert f"{place}/seed_0" in capsys.readouterr().err
    assert contents(".") == before

"""Wrappers by name, and evaluation's own environment."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vibe_rl
from runs import command, runner
from toys import small
from vibe_rl.cli import main
from vibe_rl.configs import TrainConfig, cli
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.wrapper_text import WrapperCall, parse, wrapper_texts
from vibe_rl.errors import UsageError

LIMIT = "gymnasium.wrappers.TimeLimit"
SHORT = ["q_learning", "--run-dir", "run", "--runner.no-plot", "--runner.eval_every", "0"]
SHORT += ["--runner.total_timesteps", "64", "--runner.eval_episodes", "2"]
OWN = """
import gymnasium

class Pays(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return self.amount
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=2), st.dictionaries(st.sampled_from(["a", "b_2"]), VALUES))
def test_arguments_survive_their_text(args, kwargs):
    call = WrapperCall("a.B", tuple(args), kwargs)
    assert parse(f"{call} {call},c.D", "x") == [call, call, ("c.D", (), {})]


def test_every_source_gives_one_spelling(monkeypatch):
    expected = (f"{LIMIT}(max_episode_steps=3)", "a.B(shape=(2, 3), on=True)")
    text = f"{LIMIT}( max_episode_steps = 3 )\n  a.B(shape=(2,3), on=true)"
    as_dicts = [{LIMIT: {"max_episode_steps": 3}}, {"a.B": {"shape": [2, 3], "on": True}}]
    Path("a.json").write_text(json.dumps({"env_wrappers": as_dicts}))
    Path("a.ini").write_text(f"env_wrappers = {text}\n[eval_env_kwargs]\nSize = 3")
    Path("ppo.yml").write_text(json.dumps({"Taxi-v4": {"env_wrapper": as_dicts, "n_envs": 1}}))
    for name in ("a.json", "ppo.yml", "a.ini"):
        config = cli(["ppo", "--config", name])
        assert config.env_wrappers == expected
    assert config.eval_env_kwargs == {"Size": 3}
    monkeypatch.setenv("VIBE_RL_ENV_WRAPPERS", text)
    assert cli(["ppo"]).env_wrappers == expected
    assert cli(["ppo", "--env-wrappers", "none"]).env_wrappers == ()
    assert wrapper_texts([{gymnasium.Wrapper: None}], "x") == ("gymnasium.core.Wrapper",)


def test_printed_settings_read_back(capsys):
    words = ["ppo", "--env-wrappers", f"{LIMIT}(3)", "--eval-env-wrappers", "none"]
    words += ["--eval-env-id", "Taxi-v4", "--eval-env-kwargs", "is_rainy=true"]
    with pytest.raises(SystemExit):
        cli([*words, "--print-config"])
    Path("a.yaml").write_text(capsys.readouterr().out)
    assert cli(["--config", "a.yaml"]) == cli(words) != cli(["ppo"])


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("gymnasium.wrappers.TimeLimits", "has no wrapper TimeLimits. Did you mean TimeLimit?"),
        (f"{LIMIT}(steps=3)", "It takes max_episode_steps"),
        (f"{LIMIT}(-3)", "cannot wrap this environment"),
        (f"{LIMIT}(open('ran', 'w'))", "is no number"),
        (f"{LIMIT}(3", "Cannot read"),
        ("TimeLimit", "no dotted path"),
        ("gymnasium.wrappers.TransformReward(func='abs')", "needs a function"),
        ("nowhere.Wrapper", "neither installed"),
        ("gymnasium.wrappers.common.deepcopy", "has no wrapper deepcopy"),
        (f"{LIMIT}(3) " * 33, "limit of 32"),
    ],
)
@pytest.mark.parametrize("flag", ["--env-wrappers", "--eval-env-wrappers"])
def test_a_wrong_wrapper_creates_nothing(flag, wrapper, message, capsys):
    assert main(["train", *SHORT, "--env-id", "Taxi-v4", flag, wrapper]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("wrapper", ["planted.Pays(1)", "os.remove", "shutil.rmtree"])
def test_a_file_neither_imports_nor_calls(wrapper, capsys):
    Path("planted.py").write_text(OWN)
    Path("a.json").write_text(json.dumps({"env_id": "Taxi-v4", "env_wrappers": wrapper}))
    assert main(["train", *SHORT, "--config", "a.json"]) == 2
    expected = {"p": "Add --import planted", "o": "no wrapper", "s": "cannot have it"}[wrapper[0]]
    assert expected in capsys.readouterr().err and "planted" not in sys.modules


def test_a_moved_run_resumes_and_evaluates_with_its_wrappers(monkeypatch, capsys):
    words = ["--env-id", "GridWorld-v0", "--env-wrappers", f"{LIMIT}(3)", "--runner.video"]
    assert not main(["train", *SHORT, *words, "--eval-env-kwargs", "step_reward=-2"])
    assert "return: -6.00" in capsys.readouterr().out and list(Path("run/videos").iterdir())
    Path("elsewhere").mkdir()
    shutil.move("run", "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert not main(["resume", "run", "--runner.total_timesteps", "128"])
    assert "return: -6.00" in capsys.readouterr().out
    rows = vibe_rl.metrics.read_metrics("run/logs/metrics.jsonl")
    assert {round(row["episode_return"], 4) for row in rows if "episode_return" in row} == {-0.03}
    for more, score in (([], -6), (["--env-wrappers", f"{LIMIT}(2)"], -4)):
        assert not main(["eval", "run/artifacts/policy.safetensors", "--json", *more])
        assert json.loads(capsys.readouterr().out)["mean_return"] == score
    assert main(["train", *SHORT, *words, "--runner.resume"]) == 2
    assert "eval_env_kwargs was" in capsys.readouterr().err


def test_check_plays_inside_the_wrappers(capsys):
    words = ["Taxi-v4", "--steps", "9", "--env-wrappers", "gymnasium.wrappers.FlattenObservation"]
    assert not main(["check", *words]) and "(500,)" in capsys.readouterr().out


def test_another_id_keeps_the_wrappers_and_drops_the_options():
    recipe = Recipe("A-v0", {"size": 3}, ("a.B",))
    assert recipe.changed("B-v0", {"n": 1}, None) == Recipe("B-v0", {"n": 1}, ("a.B",))
    assert recipe.changed("", {"n": 1}, ()) == Recipe("A-v0", {"size": 3, "n": 1})


def test_objects_and_settings_do_not_mix():
    def config(**fields):
        return TrainConfig("GridWorld-v0", small("q_learning"), runner(), **fields)

    def factory():
        return gymnasium.make("Taxi-v4")

    for fields, objects, message in (
        ({"env_wrappers": LIMIT}, {"env": factory}, "env_wrappers need an environment's id"),
        ({"eval_env_id": "Taxi-v4"}, {"eval_env": factory}, "Leave out eval_env"),
        ({"eval_env_kwargs": {"a": 1}}, {"env": factory}, "need eval_env_id"),
        ({"eval_env_id": "Taxi-v4"}, {}, "of Taxi-v4 is Discrete"),
    ):
        with pytest.raises(UsageError, match=message):
            vibe_rl.train(config(**fields), **objects)


@pytest.mark.slow
def test_a_users_wrapper_reaches_the_workers_of_seeds_and_needs_an_import_later():
    Path("own.py").write_text(OWN)
    words = ["--env-id", "Taxi-v4", "--env-wrappers", f"{LIMIT}(3)", "--seeds", 2, "--workers", 2]
    done = command("train", *SHORT, *words, "--eval-env-wrappers", f"{LIMIT}(4)", "own.Pays(2)")
    assert "return: 8.00" in done.stdout, done.stderr
    assert "Add --import own" in command("resume", "run").stderr
    assert "return: 8.00" in command("resume", "run", "--seeds", 3, "--import", "own").stdout

"""Functions, log formats and toy environments, beside Stable-Baselines3's."""

import csv
import io
import json
import types
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import vibe_rl.sb3
from both import assert_same, on_both, played
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import envs, utils
from vibe_rl.sb3.common.env_checker import check_env

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated, please use")

IMAGES = [Box(0, 255, shape, np.uint8) for shape in ((8, 9, 3), (3, 8, 9), (8, 9, 2))]
SPACES = [Box(0, 1, (2,)), Box(0, 1, (3, 8, 9)), *IMAGES, Discrete(4), MultiDiscrete([2, 3, 4])]
SPACES += [MultiBinary(3), Dict(a=Discrete(2), b=IMAGES[0]), Tuple([Dict(a=Discrete(2))])]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        return "refused"


def test_schedules_and_numbers():
    def play(library):
        module, aliases = library("utils"), library("type_aliases")
        line = module.LinearSchedule(1.0, 0.1, 0.5)
        schedules = [line, module.ConstantSchedule(2), module.FloatSchedule(3)]
        schedules += [module.FloatSchedule(module.FloatSchedule(line))]
        results = [list(map(repr, schedules)), outcome(module.FloatSchedule, "fast")]
        schedules += [module.get_linear_fn(0, 1, 1), module.constant_fn(4)]
        schedules += [module.get_schedule_fn(5), module.get_schedule_fn(abs)]
        results += [schedule(left) for schedule in schedules for left in (1, 0.8, 0.5, 0)]
        guess = np.array([1.0, 2, 4])
        for truth in (np.arange(3.0), np.ones(3), np.ones((3, 1))):
            results.append(outcome(module.explained_variance, guess, truth))
        results += [module.safe_mean([]), module.safe_mean([1, 2])]
        results += [outcome(list, module.zip_strict("ab", other)) for other in ("c", "cd")]
        for unit in aliases.TrainFrequencyUnit:
            results.append(module.should_collect_more_steps(aliases.TrainFreq(2, unit), 2, 1))
        module.set_random_seed(3)
        results += [np.random.random(), pytest.importorskip("torch").rand(1).item()]
        tuples = [name for name in dir(aliases) if name.endswith(("Samples", "Return"))]
        results += [getattr(getattr(aliases, name), "_fields", name) for name in tuples]
        return results, module.get_device("cpu").type

    assert_same(*on_both(play))


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_what_is_made_of_a_space(space):
    one = space.sample()
    two = {k: np.stack([x, x]) for k, x in one.items()} if isinstance(one, dict) else None
    batches = [two, one | {"a": two["a"]}] if two else [np.array([one] * 2), np.zeros((7, 7, 7))]

    def play(library):
        module, checks = library("preprocessing"), library("utils")
        names = "get_obs_shape get_flattened_obs_dim get_action_dim check_for_nested_spaces"
        results = [outcome(getattr(module, name), space) for name in names.split()]
        results += [
            module.is_image_space(space, a, b) for a in (False, True) for b in (False, True)
        ]
        results += [outcome(checks.is_vectorized_observation, x, space) for x in (one, *batches)]
        results += [module.maybe_transpose(np.zeros((*n, 8, 9, 3)), space) for n in ((), (2,))]
        for other in SPACES:
            env = types.SimpleNamespace(observation_space=other, action_space=other)
            results.append(outcome(checks.check_shape_equal, space, other))
            results.append(outcome(checks.check_for_correct_spaces, env, space, other))
        return results

    assert_same(*on_both(play))


def test_paths_and_run_folders():
    for name in ("PPO_1", "PPO_12", "PPO_x", "PPO_2_30"):
        Path("board", name).mkdir(parents=True)

    def play(library):
        module, thing = library("save_util"), types.SimpleNamespace(a=types.SimpleNamespace())
        name = module.__name__.partition(".")[0]
        with module.open_path(name, "w", suffix="bin") as file:
            file.write(b"data")
        with module.open_path(Path(name), "r", suffix="bin") as file:
            results = [file.read(), Path(f"{name}.bin").exists()]
        results += [outcome(module.open_path, *x) for x in ((file, "r"), (name, "x"), (3, "w"))]
        module.recursive_setattr(thing, "a.b", 1)
        results += [module.recursive_getattr(thing, path, 0) for path in ("a.b", "c.d")]
        results += [module.is_json_serializable(x) for x in ({"a": [1]}, {1})]
        results += [library("utils").get_latest_run_id("board", x) for x in ("PPO", "PPO_2", "A")]
        return results, Path(library("utils").configure_logger(0, "board", "PPO", False).dir)

    assert_same(*on_both(play))


def test_the_log_formats_hold_the_same_values():
    def play(library):
        module, table = library("logger"), io.StringIO()
        logger = module.configure(module.__name__, ["csv", "json"])
        logger.output_formats.append(module.HumanOutputFormat(table))
        logger.record("train/loss", 0.123456)
        logger.record("train/n", np.int64(3), exclude="csv")
        logger.record("a_note", 'a "b", c', exclude=("json",))
        logger.record("hidden", 1, exclude="stdout")
        kept = module.filter_excluded_keys(logger.name_to_value, logger.name_to_excluded, "csv")
        logger.dump(1)
        for value in (1, None, 4):
            logger.record_mean("time/mean", value)
        logger.record("film", module.Video(np.zeros(1), 1), exclude=("stdout", "csv", "json"))
        logger.set_level(module.WARN)
        logger.info("quiet")
        logger.error("loud", 1)
        logger.dump(2)
        logger.close()
        folder = Path(logger.get_dir())
        rows = list(csv.DictReader((folder / "progress.csv").read_text().splitlines()))
        lines = list(map(json.loads, (folder / "progress.json").read_text().splitlines()))
        shown = [line.split() for line in table.getvalue().splitlines() if "--" not in line]
        return kept, rows, lines, shown

    assert_same(*on_both(play))


def test_system_info_is_printed_and_returned(capsys):
    info, text = vibe_rl.sb3.get_system_info()
    assert info["Numpy"] == np.__version__ and f"- vibe-rl: {vibe_rl.__version__}\n" in text
    assert capsys.readouterr().out == f"{text}\n"
    assert utils.get_device() == ("cuda" if info["GPU Enabled"] == "True" else "cpu")


@pytest.mark.parametrize(
    "options",
    [{}, {"continuous": True}, {"image_obs_space": True}, {"discrete_obs_space": True}],
    ids=str,
)
def test_bit_flipping(options):
    assert_same(*on_both(lambda library: played(library("envs").BitFlippingEnv(3, **options), 60)))


@pytest.mark.parametrize("options", [{}, {"discrete_actions": False, "channel_last": False}])
def test_the_grid_of_two_inputs(options):
    def play(library):
        np.random.seed(0)
        return played(library("envs").SimpleMultiObsEnv(random_start=False, **options), 300)

    assert_same(*on_both(play))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("IdentityEnv", [5]),
        ("IdentityEnvBox", []),
        ("IdentityEnvMultiBinary", [3]),
        ("IdentityEnvMultiDiscrete", [3]),
        ("FakeImageEnv", [3, 40, 36, 3, False, True]),
        ("InvalidActionEnvDiscrete", [5, 7, 3]),
        ("InvalidActionEnvMultiBinary", [3, 7, 2]),
        ("InvalidActionEnvMultiDiscrete", [[2, 4], 7, 3]),
    ],
)
def test_copying_the_observation_earns_the_same(name, arguments):
    def play(library):
        env = getattr(library("envs"), name)(*arguments)
        obs, results = env.reset()[0], [env.observation_space, env.action_space]
        for _ in range(101):
            obs, *rest = env.step(obs)
            results.append((rest, sum(env.action_masks()) if "Invalid" in name else None))
        return results

    assert_same(*on_both(play, "sb3_contrib" if "Invalid" in name else "stable_baselines3"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", envs.__all__)
def test_the_toys_pass_the_check_and_repeat_with_a_seed(name):
    env = getattr(envs, name)()
    check_env(env)
    assert_same(played(env), played(env))


def test_masks_never_rule_out_the_right_action():
    env = envs.InvalidActionEnvMultiDiscrete([2, 3], n_invalid_actions=3)
    for seed in range(9):
        obs, _ = env.reset(seed=seed)
        assert np.flatnonzero(env.action_masks()).tolist() == [obs[0], 2 + obs[1]]
        assert env.step(1 - obs)[1] == 0
    with pytest.raises(UsageError, match="n_invalid_actions must be from 0 to 3"):
        envs.InvalidActionEnvMultiDiscrete([2, 3], n_invalid_actions=4)

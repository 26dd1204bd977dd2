import contextlib
import json
from pathlib import Path

import jax
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.algorithms.registry import BUILT_IN
from vibe_rl.configs import PRESETS
from vibe_rl.configs.overrides import override
from vibe_rl.errors import UsageError
from vibe_rl.experiments.tuning.space import Choice, Range, read_space, space_record

PPO = PRESETS["cartpole_ppo"][1]
CLEAN = """\
algo.lr: {low: 1e-5, high: 1e-2, log: true}
algo.n_epochs: {low: 2, high: 20, step: 2}
algo.hidden_sizes: [[64, 64], 128]
env_kwargs.gravity: [9.8, 1.6]
"""
UNTIDY = """\
# My search
format_version: 1

env_kwargs:
  gravity: {Choices: [9.8, 1.6]}
ALGO:
  Hidden-Sizes:
    - 64,64
    - [128]
  n_epochs: {LOW: 2.0, High: "20", step: 2}  # Even ones.
  lr:
    low: 0.00001
    high: 1E-2
    log: Yes
"""


def read(text):
    Path("space.yaml").write_bytes(text.encode())
    return read_space("space.yaml", PPO)


def sample(space):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    return {key: one.suggest(trial, key) for key, one in space.items()}


@pytest.mark.parametrize("text", [CLEAN, UNTIDY, "\ufeff" + UNTIDY.replace("\n", "\r\n")])
def test_a_file_as_people_save_it(text):
    assert read(text) == {
        "algo.lr": Range(1e-5, 1e-2, log=True),
        "algo.n_epochs": Range(2, 20, step=2),
        "algo.hidden_sizes": Choice(((64, 64), (128,))),
        "env_kwargs.gravity": Choice((9.8, 1.6)),
    }


def test_the_first_trial_is_as_near_to_the_config_as_the_space_allows():
    assert [Range(1e-4, 1e-2).nearest(value) for value in (1e-6, 1e-3, None)] == [1e-4, 1e-3, 1e-4]
    assert Range(2, 20, step=6).nearest(13) == 14
    assert Choice((0.9, 0.99, None)).nearest(0.98) == 0.99
    sizes = Choice(((8,), (64, 64)))
    assert sizes.value_of(sizes.nearest((64, 64))) == (64, 64)


@pytest.mark.parametrize("name", [algorithm.name for algorithm in BUILT_IN])
def test_a_default_space_changes_only_what_is_traced(name):
    config = PRESETS[name][1]
    tuned = override(config, sample(read_space(None, config))).algo
    assert tuned != config.algo
    assert jax.tree.structure(tuned) == jax.tree.structure(config.algo)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lr: [1]", "Did you mean algo.lr?"),
        ("algo.lr: 0.1", "takes a list of choices"),
        ("algo.lr: {low: 0.1}", "lacks low or high"),
        ("algo.lr: {low: 0.1, hihg: 1}", "Did you mean high?"),
        ("algo.lr: {low: 0.1, Low: 0.2, high: 1}", "same field twice"),
        ("algo.lr: {low: 1, high: 0.1}", "not below its high"),
        ("algo.lr: {low: 0.1, high: .nan}", "finite"),
        ("algo.ent_coef: {low: 0, high: 1, log: true}", "above 0"),
        ("algo.gamma: {low: 0.9, high: 1.5}", "at most 1"),
        ("algo.n_steps: {low: 8, high: 9.5}", "whole number"),
        ("algo.n_steps: {low: 8, high: 64, step: 10}", "does not lead from 8 to 64"),
        ("algo.activation: {low: relu, high: tanh}", "not a number"),
        ("algo.activation: [relu, swish]", "one of tanh"),
        ("algo.lr: []", "1 to 1,000 choices"),
        ("algo.lr: [0.1, 1e-1]", "same choice twice"),
        ("runner.seed: [1, 2]", "cannot be searched"),
        ("format_version: 2", "format_version is 2"),
        ("algo.lr: !!python/object/apply:print [1]", "not supported"),
    ],
)
def test_a_mistake_is_refused_with_its_line(line, message):
    with pytest.raises(UsageError, match=rf"^space\.yaml:2: .*{message}"):
        read(f"algo.vf_coef: [1]\n{line}\n")


@pytest.mark.parametrize("count", [0, 65])
def test_the_number_of_settings_is_limited(count):
    with pytest.raises(UsageError, match=f"1 to 64 settings, but space.yaml has {count}"):
        read("".join(f"env_kwargs.k{at}: [1]\n" for at in range(count)))


VALUES = st.sampled_from([None, True, 0, 1, 2, 8, -1, 0.5, 1e-300, 1e300, "4", "x", [4, 4], {}])
RANGES = st.fixed_dictionaries(
    {"low": st.sampled_from([0, 1, 0.5]) | VALUES, "high": st.sampled_from([1, 8]) | VALUES},
    optional={"log": st.booleans() | VALUES, "step": VALUES},
)


@given(
    st.sampled_from(
        ["algo.lr", "algo.n_steps", "algo.clip_vf", "algo.hidden_sizes", "env_kwargs.a"]
    ),
    RANGES | st.lists(VALUES, max_size=3) | VALUES,
)
def test_any_space_is_refused_or_gives_valid_configs_and_reads_back(key, given):
    space = None
    with contextlib.suppress(UsageError):
        space = read_space({key: given}, PPO)
    if space is not None:
        override(PPO, sample(space))
        assert read_space(json.loads(json.dumps(space_record(space))), PPO) == space

"""Any setting of any source changes `--print-config`, or is refused, or is named in a warning.

The settings come from the code's own tables, so one that is added later is tried too. The seed
chooses values, misspellings, and the algorithm or source with which each setting is tried.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import json
import os
import random
import re
import typing
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

import vibe_rl
from vibe_rl import cleanrl, training
from vibe_rl.cleanrl import flags as cleanrl_flags
from vibe_rl.cleanrl import script
from vibe_rl.cleanrl.settings import train_config
from vibe_rl.cli import main
from vibe_rl.configs.flags import listing
from vibe_rl.configs.layers import HEADER
from vibe_rl.configs.overrides import Resolved, field_kinds, flattened
from vibe_rl.configs.presets.general import GENERAL
from vibe_rl.configs.zoo import sb3_policy, section
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.experiments.tuning.space import Range
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.experiment import ALGORITHMS
from vibe_rl.launch.program import status_of
from vibe_rl.metrics import setup_logging
from vibe_rl.options import field_types, shown_value

SEED = 0
# For keys that declare no type. One of these may be the default, and so rightly change nothing.
ANY_VALUES = (True, False, 7, 0.25, "SiLU", "CnnPolicy", [8])
WORDS = ("hops", "exp_decay", "obs_5", "COST239", "rgb_array", "a2c")


class Answer(NamedTuple):
    status: int
    shown: str
    said: str


def answer(command):
    """Origins are left out of what is shown, so that only a new value counts as a change."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = command()
        except SystemExit as stop:
            status = stop.code
    assert status in (0, 2), err.getvalue()
    return Answer(status, re.sub(r"(?m)(?<=\S) +# .*$", "", out.getvalue()), err.getvalue())


def printed(*args, command="train", files=None, variables=None):
    for name, text in (files or {}).items():
        Path(name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables or {}).items():
            patch.setenv(name, value)
        configs = [word for name in files or () for word in ("--config", name)]
        return answer(lambda: main([command, *args, *configs, "--print-config"]))


class Tally:
    def __init__(self):
        self.counts, self.ignored = collections.Counter(), []

    def add(self, key, before, answers, *, defaults=0):
        """`answers` are by value. `defaults` of those values may be what holds anyway."""
        assert before.status == 0, before.said
        name, silent = re.escape(key.rpartition(".")[2]).replace("_", "[-_]"), []
        for value, after in answers.items():
            if after.status:
                self.counts["refused"] += 1
            elif after.shown != before.shown:
                self.counts["changed"] += 1
            elif re.search(rf"(?i)(?<![a-z]){name}(?!\w)", after.said):
                self.counts["named"] += 1
            else:
                silent.append(value)
        if len(silent) > defaults:
            self.ignored.append((key, silent))

    def check(self, changed):
        """`changed` guards against a mistake here by which everything would be refused."""
        assert self.ignored == []
        assert self.counts["changed"] >= changed, self.counts


@pytest.fixture
def rng():
    return random.Random(SEED)


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("FUSION_", "VIBE_RL_", "USE_UNIFIED_ENV")):
            monkeypatch.delenv(name)


def another(kind, value, rng):
    """A value of the type that differs from `value`, and that its range most likely holds."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return rng.choice([word for word in arguments if word != value])
    if origin is tuple:
        return [*value, another(arguments[0], None, rng)]
    if arguments:
        return another(arguments[0], value, rng)
    if kind is float:
        return round(rng.uniform(0.3, 0.9) * (value or 1), 9)
    return {bool: not value, int: (value or 1) + 2 if kind is int else 0, str: "other"}[kind]


def misspelt(key, rng):
    at = rng.randrange(key.rfind(".") + 1, len(key))
    return rng.choice([key[:at] + "q" + key[at:], key[:at] + "q" + key[at + 1 :], key + "_2"])


def nested(settings):
    tree = {}
    for key, value in settings.items():
        head, dot, rest = key.partition(".")
        (tree.setdefault(head, {}) if dot else tree)[rest or head] = value
    return tree


def as_text(value):
    if isinstance(value, dict):
        return json.dumps(value)
    return shown_value(tuple(value) if isinstance(value, list) else value)


def as_ini(tree):
    lines = [f"{key} = {as_text(x)}" for key, x in tree.items() if not isinstance(x, dict)]
    for title, entries in tree.items():
        if isinstance(entries, dict):
            lines += [f"[{title}]", *(f"{key} = {as_text(x)}" for key, x in entries.items())]
    return "\n".join(lines)


def by_flags(name, settings):
    words = []
    for key, value in settings.items():
        flag = f"--{key}=".replace("env_kwargs.", "env_kwargs=")
        words.append(flag + as_text(value))
    return printed(name, *words)


def by_variables(name, settings):
    names = {f"VIBE_RL_{key.upper().replace('.', '__')}": x for key, x in settings.items()}
    return printed(name, variables={key: as_text(x) for key, x in names.items()})


def by_file(file, write):
    return lambda name, settings: printed(
        files={file: write(nested({"algorithm": name, **settings}))}
    )


def by_run(name, settings):
    record = {"library_version": "0", "algorithm": name, **flattened(GENERAL[name][1]), **settings}
    return printed(files={"config.json": json.dumps(nested(record))})


def by_python(name, settings):
    def show(_, config, *args, **options):
        print(listing(Resolved(name, config, collections.defaultdict(str))))

    setup_logging()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "run_training", show)
        return answer(lambda: status_of(lambda: vibe_rl.train(name, overrides=settings)))


NATIVE = {
    "flags": by_flags,
    "variables": by_variables,
    "yaml": by_file("a.yaml", yaml.safe_dump),
    "ini": by_file("a.ini", as_ini),
    "json": by_file("a.json", json.dumps),
    "run": by_run,
    "python": by_python,
}


def owners(keys_of, names):
    """The names that have each key."""
    found = collections.defaultdict(list)
    for name in names:
        for key in keys_of(name):
            found[key].append(name)
    return found


def native_settings(rng):
    """Each setting with an algorithm that has it, its value there, and another."""
    for key, names in owners(lambda name: field_kinds(GENERAL[name][1]), GENERAL).items():
        config = GENERAL[name := rng.choice(names)][1]
        if key.endswith("_wrappers"):
            yield name, key, None, "gymnasium.wrappers.ClipAction"
            continue
        value = flattened(config).get(key, "")
        yield name, key, value, another(field_kinds(config)[key], value, rng)
    yield "ppo", "env_kwargs.size", 2, 3
    yield "ppo", "eval_env_kwargs.size", 2, 3


@pytest.mark.parametrize("source", NATIVE)
def test_native_sources(source, rng):
    tally, give, settings = Tally(), NATIVE[source], list(native_settings(rng))
    before = {name: give(name, {}) for name in GENERAL}
    for name, key, _, value in settings:
        tally.add(key, before[name], {repr(value): give(name, {key: value})})
    wrong = [misspelt(key, rng) for _, key, _, _ in rng.sample(settings, 10)]
    for key in (*wrong, "unheard_of", "algo.tau", "runner.lr", "lr", "algos.lr"):
        tally.add(key, before["ppo"], {1: give("ppo", {key: 1})})
    tally.check(len(settings) - 4)  # The three for several processes are refused one by one.


@pytest.mark.parametrize("source", ["yaml", "ini", "json"])
def test_the_keys_that_describe_a_file(source):
    tally, before = Tally(), NATIVE[source]("ppo", {})
    values = {"format_version": 99, "preset": "cartpole_ppo", "algorithm": "dqn"}
    for key in HEADER:
        after = NATIVE[source]("ppo", {key: values.get(key, "other")})
        if key == "encoder":  # Printing needs no encoder, so it is training that refuses.
            after = answer(lambda: main(["train", "--config", f"a.{source}"]))
            assert "is for the encoder" in after.said
        tally.add(key, before, {"other": after})
    tally.check(3)


def test_a_preset_that_loses_to_the_commands_is_named():
    after = printed("ppo", files={"a.yaml": "preset: cartpole_ppo"})
    assert after.shown == printed("ppo").shown
    assert "a.yaml:1: the preset cartpole_ppo is left out" in after.said


def zoo_keys(algorithm):
    options = (*sb3_policy._COMMON, *sb3_policy._OWN[algorithm])
    normalize = (*section._NORMALIZE, *section._NORMALIZE_FIXED, "gamma", "norm_obs_keys")
    inner = [*(f"policy_kwargs.{x}" for x in options), *(f"normalize.{x}" for x in normalize)]
    return [*SB3_DEFAULTS[algorithm], *section._OWN, *inner, "env_kwargs.size"]


def by_zoo(algorithm, settings):
    return printed(files={f"{algorithm}.yml": yaml.safe_dump({"Walk-v0": nested(settings)})})


def by_fusions_yaml(algorithm, settings):
    ini = as_ini(fusion_config(algorithm))
    return printed(files={"a.ini": ini, "b.yml": yaml.safe_dump({"SimEnv": nested(settings)})})


@pytest.mark.parametrize("give", [by_zoo, pytest.param(by_fusions_yaml, marks=pytest.mark.slow)])
def test_hyperparameters_by_stable_baselines3s_names(give, rng):
    tally = Tally()
    algorithms = [x for x in SB3_DEFAULTS if give is by_zoo or x.replace("qr", "qr_") in ALGORITHMS]
    before = {algorithm: give(algorithm, {}) for algorithm in algorithms}
    known = owners(zoo_keys, algorithms)
    for key, names in known.items():
        name = rng.choice(names)
        answers = {repr(value): give(name, {key: value}) for value in ANY_VALUES}
        tally.add(key, before[name], answers, defaults=1)
    for key in (*(misspelt(key, rng) for key in rng.sample(list(known), 10)), "tau", "unheard_of"):
        tally.add(key, before["ppo"], {0: give("ppo", {key: 0})})
    tally.check(len(SB3_DEFAULTS["ppo"]))


def test_a_key_outside_the_section_that_is_read_is_named():
    zoo = printed("--env-id", "Walk-v0", files={"ppo.yml": "Walk-v0: {n_steps: 64}\ngamma: 0.5"})
    assert "ppo.yml:2: ignoring gamma" in zoo.said
    files = {"a.ini": as_ini(fusion_config("ppo")), "b.yml": "SimEnv: {n_steps: 64}\ngamma: 0.5"}
    assert "b.yml:2: gamma: only what is under SimEnv is read" in printed(files=files).said


def fusion_config(algorithm, **more):
    Path("line.txt").write_text("0 1 300\n1 2 400\n2 0 500\n")
    settings = {"network": "line.txt", "k_paths": 2, "path_algorithm": algorithm, **more}
    return {"general_settings": settings}


def fusion_sources(algorithm, base, files):
    """Each gives the answer for some further keys."""

    def give(config, *args, **options):
        return printed(*args, files={"a.ini": as_ini(config), **files}, **options)

    plain = fusion_config(algorithm, **base)
    return [
        lambda more: give(fusion_config(algorithm, **base | more)),
        lambda more: give(plain | {"s2": more}),
        lambda more: give(plain, *(f"--{key}={as_text(x)}" for key, x in more.items())),
        lambda more: give(
            plain, variables={f"FUSION_{key.upper()}": as_text(x) for key, x in more.items()}
        ),
    ]


MOVING = {"alpha_start": 0.5, "alpha_end": 0.1, "epsilon_start": 0.5, "epsilon_end": 0.1}
MOVING |= {"decay_rate": 0.5, "erlang_stop": 400, "erlang_step": 50}
YAML = {"b.yml": "SimEnv: {learning_rate: 0.01, gamma: 0.5}"}


@pytest.mark.parametrize(
    "algorithms", [ALGORITHMS, *(pytest.param([x], marks=pytest.mark.slow) for x in ALGORITHMS)]
)
def test_fusions_keys(algorithms, rng):
    tally, kinds = Tally(), field_types(keys.Modelled) | {keys.RATES: dict}
    setups = [
        (algorithm, base, give, functools.cache(functools.partial(give, {})))
        for algorithm in algorithms
        for base in ({}, MOVING)
        for files in ([{}] if algorithm in keys.TABULAR else [{}, YAML])
        for give in fusion_sources(algorithm, base, files)
    ]
    # What is not modelled is the same for every algorithm.
    for key in (*keys.KNOWN, "unheard_of") if len(algorithms) > 1 else kinds:
        algorithm, base, give, before = rng.choice(setups)
        current = (keys.DEFAULTS | fusion_config(algorithm, **base)["general_settings"]).get(key)
        if key not in kinds or key == keys.RATES:
            values = [{"100": 1.0} if key == keys.RATES else 7]
        elif str in (kinds[key], *typing.get_args(kinds[key])):
            values = [word for word in WORDS if word != current]
        else:
            values = [another(kinds[key], current, rng)]
        answers = {repr(value): give({key: value}) for value in values}
        # Where epsilon has a decay_rate, exp_decay is its default.
        tally.add(key, before(), answers, defaults=key == "epsilon_update")
    for key in (misspelt(key, rng) for key in rng.sample(keys.KNOWN, 4)):
        *_, give, before = rng.choice(setups)
        tally.add(key, before(), {0: give({key: 0})})
    tally.check(15)


def test_search_spaces(rng):
    def give(name, space):
        Path("space.yaml").write_text(yaml.safe_dump({"env_kwargs.own": [1, 2], **space}))
        return printed(name, "--space", "space.yaml", command="tune")

    tally, settings = Tally(), list(native_settings(rng))
    before = {name: give(name, {}) for name in GENERAL}
    for name, key, old, new in settings:
        old = list(old) if isinstance(old, tuple) else old
        key = misspelt(key, rng) if rng.random() < 0.1 else key
        tally.add(key, before[name], {repr(new): give(name, {key: [old, new]})})
    fields = {"low": 0.25, "high": 0.75}
    before = give("ppo", {"algo.lr": fields})
    values = {"low": 0.5, "high": 0.5, "log": True, "step": 0.25}
    for key in (*(field.name for field in dataclasses.fields(Range)), "choices", "hihg"):
        tally.add(key, before, {key: give("ppo", {"algo.lr": fields | {key: values.get(key, 1)}})})
    tally.check(len(settings) // 2)


def test_cleanrls_flags(monkeypatch, rng):
    """The script has no --print-config, so its config and folder are shown in place of a run."""

    def show(flags):
        config = train_config(flags)
        folder = script._new_folder(flags.env_id, flags.exp_name, 0).name.rpartition("__")[0]
        print(config, folder, flags.track, os.environ["JAX_PLATFORMS"])

    def give(*words):
        monkeypatch.setenv("JAX_PLATFORMS", "")
        return answer(lambda: cleanrl.main(["--env-id", "CartPole-v1", *words]))

    monkeypatch.setattr(script, "run", show)
    tally, before = Tally(), give()
    for name, (default, _) in cleanrl_flags._FLAGS.items():
        value = another(float if default is None else type(default), default, rng)
        switch = f"--{name}" if value else f"--no-{name}"
        word = switch if isinstance(default, bool) else f"--{name}={value}"
        tally.add(name, before, {word: give(word)})
        tally.add(name, before, {"misspelt": give(f"--{misspelt(name, rng)}x=1")})
    tally.check(len(cleanrl_flags._FLAGS) - 3)

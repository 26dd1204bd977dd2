"""Whatever a user could import, call or type at the release still works."""

import dataclasses
import importlib
import json
from typing import NamedTuple

import pytest

from released import names
from released.cases import RELEASE
from vibe_rl.configs import PRESETS

LISTING = json.loads(RELEASE.with_suffix(".json").read_text())


def module_breaks(path, entries):
    try:
        module = importlib.import_module(path)
    except ImportError as error:
        yield f"{path}: {error}"
        return
    for entry in entries:
        name, _, key = entry.partition("=")
        if not hasattr(module, name):
            yield f"{path}.{name} is gone"
            continue
        if name not in getattr(module, "__all__", ()):
            yield f"{path}.{name} is not in __all__"
        breaks = names.object_breaks(LISTING["objects"][key or name], getattr(module, name))
        yield from (f"{path}.{name} {text}" for text in breaks)


def test_every_public_name_takes_the_same_calls():
    breaks = [x for item in LISTING["modules"].items() for x in module_breaks(*item)]
    assert not breaks, "\n".join(breaks)


def test_every_preset_is_there():
    assert set(LISTING["presets"]) <= set(PRESETS)


@pytest.mark.parametrize("command", LISTING["commands"])
def test_every_command_takes_the_same_flags(command):
    assert list(names.flag_breaks(LISTING["commands"][command], names.flags_of(command))) == []


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, *, c=2, **rest: 0, True),
        (lambda a, b=1, new=0, *, c=2, other=0, **kwargs: 0, True),
        (lambda a=0, b=1, c=2, **rest: 0, True),
        (lambda a, new=0, b=1, *, c=2, **rest: 0, False),
        (lambda renamed, b=1, *, c=2, **rest: 0, False),
        (lambda a, /, b=1, *, c=2, **rest: 0, False),
        (lambda a, *, b=1, c=2, **rest: 0, False),
        (lambda a, b, *, c=2, **rest: 0, False),
        (lambda a, b=1, *, c=3, **rest: 0, False),
        (lambda a, b=1, *, c=2, new, **rest: 0, False),
        (lambda a, b=1, **rest: 0, False),
        (lambda a, b=1, *, c=2: 0, False),
        ("no function", False),
    ],
)
def test_the_check_tells_a_wider_signature_from_a_broken_one(changed, fits):
    old = names.describe(lambda a, b=1, *, c=2, **rest: 0)
    assert (not list(names.object_breaks(old, changed))) == fits


def test_the_check_notices_what_a_class_or_a_command_lost():
    @dataclasses.dataclass
    class Config:
        lr: float = 0.1

    class Pair(NamedTuple):
        a: int
        b: int = 0

    old = {"bases": ["builtins:OSError"], "attributes": ["size"], "methods": {"save": ["path"]}}
    assert len(list(names.object_breaks(old, Config))) == 3
    assert list(names.object_breaks({"bases": ["builtins:tuple"], "fields": ["a"]}, Pair))
    assert list(names.flag_breaks({"--lost": {}}, {})) == ["--lost is gone"]

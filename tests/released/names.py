"""Describes the public interface as JSON, and tells what of such a listing no longer holds.

A listing has `modules` (each name's entry), `objects` (the entries, shared by all the paths to one
object), `presets` and `commands`. A signature is a list that reads as Python's does, as in
`["path", "/", "step=0", "*", "like=...", "**kwargs"]`, where `...` is a default with no plain repr.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import pkgutil
import re
from inspect import Parameter
from typing import Any, Protocol
from unittest import mock

import vibe_rl

MODULES = (
    *("algorithms", "blocking", "checkpoint", "configs", "env", "errors", "experiments", "export"),
    *("fusion", "fusion.workflow_runner", "metrics", "plotting", "run_dir", "runner", "sb3"),
    *("schedule", "seeding", "sharding"),
)
PROGRAMS = {"run_train": "vibe_rl.fusion.run_train", "ppo_speednik": "vibe_rl.cleanrl"}
SPECIAL = (
    *("__call__", "__contains__", "__enter__", "__exit__", "__fspath__", "__getitem__"),
    *("__iter__", "__len__", "__next__", "__truediv__"),
    *("_init_callback", "_on_event", "_on_rollout_end", "_on_rollout_start", "_on_step"),
    *("_on_training_end", "_on_training_start"),  # What a Stable-Baselines3 callback overrides.
)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def shown(value):
    """The repr of a plain value, or else `...`."""
    if type(value) in (tuple, list):
        return "..." if "..." in map(shown, value) else repr(value)
    if isinstance(value, int) and repr(value).isdigit():  # A subclass is still that number.
        return repr(value)
    return repr(value) if type(value) in (type(None), bool, int, float, str) else "..."


def signature_of(function, *, bound=False):
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # As for an exception with no `__init__` of its own.
        return None
    if bound and parameters[0].kind in POSITIONAL:
        del parameters[0]
    words = []
    for each in parameters:
        if each.kind is Parameter.KEYWORD_ONLY and not any(x.startswith("*") for x in words):
            words.append("*")
        stars = "*" * (VARIADIC.index(each.kind) + 1) if each.kind in VARIADIC else ""
        default = "" if each.default is Parameter.empty else f"={shown(each.default)}"
        words.append(stars + each.name + default)
    if count := sum(each.kind is Parameter.POSITIONAL_ONLY for each in parameters):
        words.insert(count, "/")
    return words


def _path(kind):
    return f"{kind.__module__.partition('.')[0]}:{kind.__name__}"


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "vibe_rl"


def _declared(kind):
    """The public names that a class of ours declares, or that its `__init__` assigns."""
    found = {*vars(kind), *inspect.get_annotations(kind)}
    with contextlib.suppress(TypeError, OSError):  # Generated code has no source.
        source = inspect.getsource(vars(kind).get("__init__"))
        for targets in re.findall(r"^ +(self\.[^=(\n]+) = ", source, re.MULTILINE):
            found.update(re.findall(r"self\.(\w+)", targets))
    return {name for name in found if not name.startswith("_") or name in SPECIAL}


def _member(kind, name):
    """A method's signature, or None for an attribute."""
    raw = inspect.getattr_static(kind, name, None)
    if isinstance(raw, staticmethod | classmethod):
        return signature_of(getattr(kind, name))
    return signature_of(raw, bound=True) if inspect.isfunction(raw) else None


def describe(thing, *, inherited=False):
    """With `inherited`, a class also lists what it has from other packages."""
    if thing is Any or hasattr(thing, "__origin__"):  # An alias of a type.
        return {}
    if not inspect.isclass(thing):
        if callable(thing):
            return {"call": signature_of(thing)}
        return {} if shown(thing) == "..." else {"value": shown(thing)}
    declared = set().union(*map(_declared, filter(_is_ours, thing.__mro__)))
    names = sorted(declared | set(dir(thing)) if inherited else declared)
    members = {name: _member(thing, name) for name in names}
    entry = {
        "call": _constructor(thing),
        "bases": [_path(base) for base in thing.__mro__[1:-1]],
        "fields": _fields(thing),
        "methods": {name: words for name, words in members.items() if words is not None},
    }
    entry["attributes"] = [name for name in names if name not in entry["methods"]]
    return entry


def _constructor(kind):
    """None for a class that users cannot build: a protocol, or one that takes private things."""
    words = signature_of(kind)
    if words == ["*args", "**kwargs"]:  # A `__new__` that passes everything on.
        words = signature_of(kind.__init__, bound=True)
    private = any(word.startswith("_") and "=" not in word for word in words or ())
    return None if private or Protocol in kind.__bases__ else words


def _fields(kind):
    if dataclasses.is_dataclass(kind):
        return [x.name for x in dataclasses.fields(kind) if not x.name.startswith("_")]
    return list(getattr(kind, "_fields", ()))


def flags_of(command):
    """Each flag and positional argument of a command, with how many values it takes, and which."""
    module, words = (PROGRAMS[command], []) if command in PROGRAMS else ("vibe_rl.cli", [command])
    add, found = argparse._ActionsContainer._add_action, {}

    def noting(container, action):
        position = f"<{sum(name.startswith('<') for name in found)}>"
        default = None if "--help" in action.option_strings else action.default
        required = action.required and action.nargs != "*"
        entry = {"nargs": action.nargs, "default": shown(default)}
        entry |= {"required": required, "choices": list(action.choices or ())}
        found.update(dict.fromkeys(action.option_strings or [position], entry))
        return add(container, action)

    with (
        mock.patch.object(argparse._ActionsContainer, "_add_action", noting),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        importlib.import_module(module).main([*words, "--help"])
    return found


def _commands():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        importlib.import_module("vibe_rl.cli").main(["--help"])
    return [*re.findall(r"^  ([a-z]+) ", text.getvalue(), re.MULTILINE), *PROGRAMS]


def _public_names():
    """Each public module's names. In `vibe_rl.sb3`, those without `__all__` are internal."""
    paths = ["vibe_rl", *(f"vibe_rl.{name}" for name in MODULES)]
    paths += [x.name for x in pkgutil.walk_packages(vibe_rl.sb3.__path__, "vibe_rl.sb3.")]
    found = {path: getattr(importlib.import_module(path), "__all__", None) for path in paths}
    found["vibe_rl.env.wrappers"] = ["AutoResetWrapper"]
    for name in vibe_rl.algorithms.__all__:
        home = getattr(getattr(vibe_rl.algorithms, name), "__module__", "")
        if name.endswith("Config") and name != "AlgorithmConfig":
            found[home] = [name]
    return {path: sorted(names) for path, names in sorted(found.items()) if names is not None}


def listing():
    modules, things = {}, {}
    for path, names in _public_names().items():
        modules[path] = {}
        for name in names:
            thing, key = getattr(importlib.import_module(path), name), name
            if key in things and things[key] is not thing:
                key = next((k for k, x in things.items() if x is thing), f"{path}.{name}")
            things[key], modules[path][name] = thing, key
    objects = {key: describe(thing) for key, thing in sorted(things.items())}
    classes = {
        things[key]: f"{path}:{name}"
        for path, names in reversed(modules.items())
        for name, key in names.items()
        if inspect.isclass(things[key]) and _is_ours(things[key])
    }
    for key, entry in objects.items():
        if "bases" in entry:
            _trim(entry, things[key], classes)
    return {
        "modules": {
            path: [name if name == key else f"{name}={key}" for name, key in names.items()]
            for path, names in modules.items()
        },
        "objects": objects,
        "presets": sorted(vibe_rl.configs.PRESETS),
        "commands": {
            command: {name: _unusual(entry) for name, entry in flags_of(command).items()}
            for command in _commands()
        },
    }


def _trim(entry, kind, public):
    """Leave out internal bases, and what the entry of a public base or another part says."""
    bases = kind.__mro__[1:-1]
    foreign = [x for x in bases if x.__module__.partition(".")[0] in ("builtins", "gymnasium")]
    entry["bases"] = [public[x] for x in bases if x in public] + list(map(_path, foreign))
    known = set(entry["fields"])
    for base in map(describe, public.keys() & set(bases)):
        known.update(base["attributes"])
        methods = entry["methods"].items()
        entry["methods"] = {name: x for name, x in methods if base["methods"].get(name) != x}
    entry["attributes"] = [name for name in entry["attributes"] if name not in known]
    if (
        "builtins:tuple" not in entry["bases"]
    ):  # Only a tuple's order counts beyond its signature's.
        parameters = {word.partition("=")[0] for word in entry["call"] or ()}
        if parameters - {"*"} == set(entry["fields"]) and entry["fields"]:
            entry["fields"] = "call"
    for part in [part for part, value in entry.items() if not value and part != "call"]:
        del entry[part]


_USUAL = {"nargs": None, "default": "None", "required": False, "choices": []}


def _unusual(flag):
    return {key: value for key, value in flag.items() if value != _USUAL[key]}


def write(path):
    """One line for each module, object and command."""
    parts = []
    for part, content in listing().items():
        text = json.dumps(content)
        if isinstance(content, dict):
            lines = (f"{json.dumps(key)}: {json.dumps(x)}" for key, x in content.items())
            text = "{\n" + ",\n".join(lines) + "\n}"
        parts.append(f'"{part}": {text}')
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def _parameters(words):
    """Each parameter's kind and default, by name. A variadic one goes by its stars."""
    kind = Parameter.POSITIONAL_ONLY if "/" in words else Parameter.POSITIONAL_OR_KEYWORD
    found = {}
    for word in words:
        name, _, default = word.partition("=")
        if word == "/":
            kind = Parameter.POSITIONAL_OR_KEYWORD
        elif word.startswith("**"):
            found["**"] = Parameter.VAR_KEYWORD, "..."
        elif word.startswith("*"):
            kind = Parameter.KEYWORD_ONLY
            found |= {"*": (Parameter.VAR_POSITIONAL, "...")} if word != "*" else {}
        else:
            found[name] = kind, default
    return found


def signature_breaks(old, new):
    """How a call that fitted the signature `old` could fail, or mean something else, with `new`."""
    if old is None:
        return
    if new is None:
        yield "has no signature"
        return
    old, new = _parameters(old), _parameters(new)
    before, after = ([n for n, (kind, _) in x.items() if kind in POSITIONAL] for x in (old, new))
    if after[: len(before)] != before or ("*" in old and after != before):
        yield f"takes {after} by position, not {before}"
    for name, (kind, default) in old.items():
        if name not in new:
            yield f"lost the parameter {name}"
            continue
        new_kind, new_default = new[name]
        if new_kind not in (kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"made {name} {new_kind.description}"
        if default and (not new_default or default not in ("...", new_default)):
            yield f"changed the default of {name} from {default} to {new_default or 'nothing'}"
    yield from (f"needs {name}" for name, (_, x) in new.items() if name not in old and not x)


def object_breaks(old, thing):
    new = describe(thing, inherited=True)
    if "value" in old and old["value"] != new.get("value"):
        yield f"is no longer {old['value']}"
    yield from signature_breaks(old.get("call"), new.get("call"))
    for base in old.get("bases", ()):
        if not (inspect.isclass(thing) and pkgutil.resolve_name(base) in thing.__mro__):
            yield f"is no longer a {base}"
    fields = old.get("fields", [])
    if fields == "call":
        fields = list(_parameters(old["call"]))
    if "builtins:tuple" in old.get("bases", ()) and fields != new.get("fields"):
        yield f"no longer unpacks as {fields}"
    methods = new.get("methods", {})
    for name in [*fields, *old.get("attributes", ())]:
        if name not in new.get("attributes", ()) and name not in methods:
            yield f"lost the attribute {name}"
    for name, words in old.get("methods", {}).items():
        if name in methods:
            yield from (f"{name}() {x}" for x in signature_breaks(words, methods[name]))
        else:
            yield f"lost the method {name}"


def flag_breaks(old, new):
    for name, entry in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        before, after = _USUAL | entry, new[name]
        wider = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}.get(before["nargs"], ())
        if after["nargs"] not in (before["nargs"], *wider):
            yield f"{name} takes another number of values"
        if before["default"] not in ("...", "None", after["default"]):
            yield f"{name} changed its default from {before['default']} to {after['default']}"
        if after["choices"] and not set(before["choices"] or [None]) <= set(after["choices"]):
            yield f"{name} takes only {after['choices']}"
    for name, entry in new.items():
        if entry["required"] and not old.get(name, {}).get("required"):
            yield f"{name} is required"

"""Reads a config from command-line arguments."""

import argparse
import contextlib
import dataclasses
import json
import logging
import re
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.arguments import Parser
from vibe_rl.configs.formats.documents import read_document
from vibe_rl.configs.layers import Table, guess, plain_name, variables
from vibe_rl.configs.overrides import Resolved, field_kinds, flattened, resolve
from vibe_rl.configs.presets import all_presets, is_auto, summaries
from vibe_rl.configs.schedules import run_of, stored_schedules
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.recipe import import_wrappers
from vibe_rl.env.user_modules import import_user_module, users_code
from vibe_rl.env.wrapper_text import wrapper_texts
from vibe_rl.errors import UsageError
from vibe_rl.options import Options, field_types, shown_value
from vibe_rl.text import printable, printable_lines

log = logging.getLogger("vibe_rl")

_SETTING = re.compile(r"--(algo|runner)\.(no[-_])?([^=]*)(?:=(.*))?", re.DOTALL)


class TrainRequest(NamedTuple):
    name: str
    config: TrainConfig
    run_dir: str | None
    encoder: str | None
    flags: argparse.Namespace  # With those that the command added.


def cli(args: Sequence[str] | None = None) -> TrainConfig:
    """The config that `args`, or else `sys.argv`, describes. A mistake prints and exits 2."""
    try:
        request = parse_train(sys.argv[1:] if args is None else args, prog=None)
        if request.encoder is not None:
            raise UsageError("A config holds no --encoder. Pass encoder=... to vibe_rl.train.")
        for run in filter(stored_schedules, map(run_of, request.flags.config)):
            log.warning("A config holds no schedules. To follow %s's, pass its path to train.", run)
        return request.config
    except UsageError as error:
        print(f"error: {printable_lines(error)}", file=sys.stderr)
        raise SystemExit(2) from None


def parse_train(
    args: Sequence[str],
    *,
    prog: str | None,
    description: str = "Train an agent.",
    more: Callable[[argparse.ArgumentParser], None] = lambda parser: None,
    comments: Callable[[TrainConfig, argparse.Namespace], list[str]] = lambda config, flags: [],
) -> TrainRequest:
    """`more` adds a command's own flags, and `comments` tells `--print-config` of them."""
    parser = Parser(
        prog=prog,
        usage="%(prog)s [PRESET] [options] [--algo.FIELD VALUE] [--runner.FIELD VALUE]",
        description=f"{description} Flags win over variables such as VIBE_RL_ALGO__LR, those "
        "over files, and files over the preset.",
        add_help=False,
    )
    add = parser.add_argument
    add("preset", nargs="?", metavar="PRESET", help="where the settings start from")
    add("-h", "--help", action="store_true", help="after a preset, also lists its settings")
    add("--algorithm", metavar="NAME", help="train a subclass of the preset's algorithm")
    add("--env-id", metavar="ID", help="a built-in or Gymnasium id, or module:Id")
    add_env_kwargs_flag(parser)
    add_wrappers_flag(parser)
    add("--eval-env-id", metavar="ID", help="evaluate on another environment with the same spaces")
    add_env_kwargs_flag(parser, "--eval-env-kwargs", "evaluation's environment")
    add_wrappers_flag(parser, "--eval-env-wrappers", "evaluation's environment")
    add("--config", action="append", default=[], metavar="FILE",
        help="YAML, INI, JSON, a run's config.json or a Zoo file; may be repeated")  # fmt: skip
    add("--print-config", action="store_true",
        help="show every setting and where it comes from, and train nothing")  # fmt: skip
    add("--init-from", metavar="RUN_OR_POLICY", help="start from its weights and statistics")
    add("--run-dir", metavar="DIR", help="(default: runs/<name>_<timestamp>)")
    add_encoder_flag(parser)
    more(parser)

    rest, settings = split_settings(args)
    known, unknown = parser.parse_known_args(rest)
    if unknown:
        raise _unknown_argument(unknown[0], parser)
    if known.preset is None and getattr(known, "ray", None) in summaries():
        known.preset, known.ray = known.ray, True  # It is no address.
    named = {"algorithm": known.algorithm, "env_id": known.env_id}
    named |= {"runner.init_from": known.init_from, "eval_env_id": known.eval_env_id}
    named["env_wrappers"] = named_wrappers(known.env_wrappers)
    named["eval_env_wrappers"] = named_wrappers(known.eval_env_wrappers, "--eval-env-wrappers")
    settings |= {key: value for key, value in named.items() if value is not None}
    settings["env_kwargs"] = parse_env_kwargs(known.env_kwargs)
    settings["eval_env_kwargs"] = parse_env_kwargs(known.eval_env_kwargs, "--eval-env-kwargs")
    unchosen = is_auto(known.preset) and not known.env_id
    if known.help and (unchosen or not (known.preset or known.config or known.algorithm)):
        presets = (f"  {name:<23}{summary}" for name, summary in summaries().items())
        _show_help(parser, "presets:\n" + "\n".join(presets))
    flags = Table("flag")
    flags.update(settings)
    sources = [*map(read_document, known.config), variables(), flags]
    encoder = bool(known.encoder or known.print_config)  # Printing needs none.
    has = {"encoder": encoder, "network": bool(known.encoder)}
    has["only_shows"] = known.help or known.print_config
    name, config, _ = resolved = resolve(known.preset, sources, known.run_dir, **has)
    if known.help:
        _show_help(parser, "\n\n".join(map(describe, (config.algo, config.runner))))
    if known.print_config:
        text = listing(resolved) + "".join(f"# {line}\n" for line in comments(config, known))
        print(text, end="", flush=True)  # One write, so that head cannot cut in.
        raise SystemExit(0)
    return TrainRequest(name, config, known.run_dir, known.encoder, known)


def add_env_kwargs_flag(
    parser: argparse.ArgumentParser, flag: str = "--env-kwargs", of: str = "the environment"
) -> None:
    parser.add_argument(flag, nargs="+", action="extend", default=[], metavar="KEY=VALUE",
        help=f"options for {of}")  # fmt: skip


def add_wrappers_flag(
    parser: argparse.ArgumentParser, flag: str = "--env-wrappers", of: str = "the environment"
) -> None:
    parser.add_argument(flag, nargs="+", action="extend", metavar="WRAPPER",
        help=f"wrap {of}: module.Class, 'module.Class(key=value)', or none")  # fmt: skip


def named_wrappers(words: list[str] | None, flag: str = "--env-wrappers") -> tuple[str, ...] | None:
    """The wrappers of a flag, whose modules it imports. None if the flag is absent."""
    if words is None:
        return None
    texts = wrapper_texts(" ".join(words), flag)
    with users_code():
        import_wrappers(texts)
    return texts


def add_encoder_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", metavar="MODULE:CLASS", help="your own Equinox encoder")


def add_worker_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where many runs train").add_argument
    add("--workers", metavar="N", help="runs at once (default: the number of cores)")
    add("--ray", nargs="?", const=True, metavar="ADDRESS",
        help="run them on a local instance of Ray, or on the cluster at ADDRESS")  # fmt: skip


def named_encoder(name: str | None) -> Any:
    """The object that the user's own `--encoder` names. No file ever chooses it."""
    if name is None:
        return None
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise UsageError(f"--encoder takes MODULE:CLASS, as in my_nets:Encoder, not {name!r}.")
    with contextlib.redirect_stdout(sys.stderr):
        imported = import_user_module(module, f"--encoder {name}")
    if not hasattr(imported, attribute):
        raise UsageError(f"--encoder {name}: the module {module} has no {attribute}.")
    return getattr(imported, attribute)


def split_settings(
    args: Sequence[str], *, presets: bool = True
) -> tuple[list[str], dict[str, Any]]:
    """Take out `--algo.*` and `--runner.*`, which depend on the preset. Values stay text.

    A flag takes the words up to the next flag, or up to the preset's name if that comes later.
    """
    rest: list[str] = []
    words: dict[str, list[str]] = {}
    current: list[str] | None = None
    names = set(summaries() if presets else ())
    for word in args:
        if match := _SETTING.fullmatch(word):
            section, negated, field, value = match.groups()
            current = words[f"{section}.{field}"] = ["false"] if negated else []
            current += [] if value is None else [value]
            current = None if negated or value is not None else current
        elif word.startswith("--") or word == "-h" or word in names:
            names = set() if word in names else names
            rest.append(word)
            current = None
        else:
            (rest if current is None else current).append(word)
    _check_switches([key for key, values in words.items() if not values])
    return rest, {key: " ".join(values or ["true"]) for key, values in words.items()}


def parse_env_kwargs(pairs: Sequence[str], flag: str = "--env-kwargs") -> dict[str, Any]:
    """`key=value` words. A value is a number, true, false, none, JSON, or else text."""
    options = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise UsageError(f"{flag} takes key=value, as in size=7, but got {pair!r}.")
        options[name] = guess(text, f"{flag} {name}")
    return options


def describe(config: Options) -> str:
    """A config's flags, with their values and help."""
    lines = [f"{config.section} settings:"]
    for field in dataclasses.fields(config):
        flag = f"  --{config.section}.{field.name} {shown_value(getattr(config, field.name))}"
        lines.append(f"{flag:<39} {shown_help(type(config), field)}")
    return "\n".join(lines)


def listing(resolved: Resolved) -> str:
    """Every setting, with its origin in a comment. It is YAML that `--config` reads back."""
    values = {"algorithm": algorithm_of(resolved.config.algo).name, **flattened(resolved.config)}
    lines = []
    for key, value in values.items():
        key_text = key if re.fullmatch(r"[\w.-]+", key) else json.dumps(key, ensure_ascii=False)
        entry = f"{key_text}: {json.dumps(value, ensure_ascii=False)}"
        lines.append(printable(f"{entry:<43} # {resolved.origins[key]}") + "\n")
    return "".join(lines)


def shown_help(config_class: type, field: dataclasses.Field) -> str:
    kind = field_types(config_class)[field.name]
    choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
    return field.metadata.get("help", "") + (f" ({', '.join(choices)})" if choices else "")


def _unknown_argument(word: str, parser: argparse.ArgumentParser) -> UsageError:
    field = word.lstrip("-").partition("=")[0].replace("-", "_")
    keys = (key for _, config in all_presets().values() for key in field_kinds(config))
    hints = (f"Did you mean --{key}?" for key in keys if key.endswith(f".{field}"))
    return UsageError(f"Unknown argument {word}. {next(hints, f'See {parser.prog} --help.')}")


def _check_switches(keys: Sequence[str]) -> None:
    """Only a boolean's flag may stand alone."""
    kinds = (field_kinds(config) for _, config in all_presets().values() if keys)
    valued = {name for known in kinds for name, kind in known.items() if kind is not bool}
    for key in keys:
        if plain_name(key) in valued:
            raise UsageError(f"--{key} needs a value.")


def _show_help(parser: argparse.ArgumentParser, more: str) -> typing.NoReturn:
    print(f"{parser.format_help()}\n{more}")
    raise SystemExit(0)

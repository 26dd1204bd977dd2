"""`train` and `resume`, where the config or the run is FUSION's."""

import dataclasses
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from vibe_rl.arguments import Parser
from vibe_rl.blocking.tables import blocking_table
from vibe_rl.configs.flags import (
    add_encoder_flag,
    add_env_kwargs_flag,
    listing,
    named_encoder,
    parse_env_kwargs,
    parse_train,
    split_settings,
)
from vibe_rl.configs.formats.documents import read_document
from vibe_rl.configs.formats.fusion_markers import is_fusion
from vibe_rl.configs.layers import Table, plain_name
from vibe_rl.configs.schedules import inherited
from vibe_rl.errors import UsageError
from vibe_rl.fusion import runs
from vibe_rl.fusion.environments import DEPRECATED
from vibe_rl.fusion.heuristics import heuristic_of
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import Origin, Rank, SimDict, read_configs, sections_of
from vibe_rl.fusion.settings.experiment import Translated, translate_all
from vibe_rl.options import shown_value, suggestion
from vibe_rl.run_dir import RunDir
from vibe_rl.text import printable

log = logging.getLogger("vibe_rl")


def train(args: Sequence[str], prog: str) -> None:
    args, overrides = _split_keys(args)
    rest, settings = split_settings(args, presets=False)
    parser = _train_parser(prog)
    known, unknown = parser.parse_known_args(rest)
    if known.help:
        print(f"{parser.format_help()}\n{_describe_keys()}")
        return
    if unknown:
        word = plain_name(unknown[0].lstrip("-").partition("=")[0])
        hint = suggestion(word, keys.KNOWN, listing=False).replace("mean ", "mean --")
        raise UsageError(f"Unknown argument {unknown[0]:.60}. {hint or f'See {prog} --help.'}")
    for key, flag, value in (
        ("path_algorithm", "ALGORITHM", known.algorithm),
        ("n_trials", "--seeds", known.seeds),
    ):
        if value is None:
            continue
        if (kept := overrides.setdefault(key, Origin(value, flag, Rank.CALLER))).value != value:
            log.warning("Ignoring %s %s, as %s is given too.", flag, value, kept.place)
    documents = [read_document(path) for path in known.config]
    if not (own := [document for document in documents if is_fusion(document)]):
        raise UsageError("Name a FUSION INI file, which has a [general_settings], with --config.")
    flags = Table("flag")
    flags.update(settings, env_kwargs=parse_env_kwargs(known.env_kwargs))
    sim_dict = read_configs(own, overrides)
    if not any(one["is_training"] for one in sections_of(sim_dict).values()):
        unread = [*settings, *(one.source for one in documents if not is_fusion(one))]
        unread += [f"--{x.replace('_', '-')}" for x in ("run_dir", "encoder") if getattr(known, x)]
        _simulate(sim_dict, flags["env_kwargs"], unread, only_list=known.print_config)
        return
    sections = translate_all(sim_dict, [one for one in documents if not is_fusion(one)], flags)
    experiments = {name: one.experiment for name, one in sections.items()}
    if known.print_config:
        shared = [f"# {key}: {sim_dict[key]!r}\n" for key in keys.FOR_ALL_RUNS if sim_dict[key]]
        text = "---\n".join(_listing(*section) for section in sections.items())
        print("".join(shared) + text, end="", flush=True)
        return
    log.info("%s", "Training on UnifiedSimEnv." if sim_dict["use_unified_env"] else DEPRECATED)
    options = {"name": sim_dict["run_id"], "encoder": named_encoder(known.encoder), "bar": True}
    _report(runs.train_all(experiments, known.run_dir, **options))


def _simulate(sim_dict: SimDict, env_kwargs: Any, unread: list[str], *, only_list: bool) -> None:
    found = {name: heuristic_of(one, env_kwargs) for name, one in sections_of(sim_dict).items()}
    if unread:
        log.warning("is_training is False, so there is no use for %s.", ", ".join(unread))
    for name, heuristic in found.items():
        if only_list or len(found) > 1:
            print(f"# [{name}]: {heuristic.method}")
        if only_list:
            for key, value in heuristic.arguments.items():
                print(f"{key}: {json.dumps(value)}")
        else:
            print(blocking_table(heuristic.measure()), flush=True)


def repeat(args: Sequence[str], prog: str, source: RunDir) -> None:
    """`train --config RUN`, for a run that has schedules beside its config.json."""
    request = parse_train(args, prog=prog)
    if request.config.runner.resume and request.run_dir is None:
        raise UsageError("runner.resume needs the run's directory: --run-dir.")
    schedules = inherited(source, request.config)
    run = runs.Run(request.name, request.config, schedules)
    encoder = named_encoder(request.encoder)
    runs.check_config(run.config, encoder)
    place = RunDir(run.name) if request.run_dir is None else RunDir.at(request.run_dir)
    _report([(run, runs.train_one(run, place, None, encoder=encoder, bar=True))])


def resume(args: Sequence[str], prog: str) -> None:
    parser = Parser(prog=prog, description="Continue the runs of a FUSION config.")
    parser.add_argument("run", metavar="RUN", help="a run directory, or the parent of several")
    add_encoder_flag(parser)
    rest, settings = split_settings(args, presets=False)
    known = parser.parse_args(rest)
    encoder = named_encoder(known.encoder)
    _report(runs.resume_all(RunDir.at(known.run), settings, encoder=encoder, bar=True))


def _train_parser(prog: str) -> Parser:
    parser = Parser(
        prog=prog,
        usage="%(prog)s --config FILE [--KEY VALUE] [--algo.FIELD VALUE] [--runner.FIELD VALUE]",
        description="Train a run for each load and trial of a FUSION config. Flags win over "
        "variables such as FUSION_K_PATHS, those over the YAML file, and that over the INI file.",
        add_help=False,
    )
    add = parser.add_argument
    add("algorithm", nargs="?", metavar="ALGORITHM", help="the same as --path_algorithm")
    add("-h", "--help", action="store_true", help="show this")
    add("--config", "--config-path", action="append", default=[], metavar="FILE",
        help="the INI file; again for the YAML file, or for native settings")  # fmt: skip
    add("--run-dir", metavar="DIR", help="(default: runs/fusion_<algorithm>_<timestamp>)")
    add("--seeds", metavar="N", help="the same as --n_trials")
    add_env_kwargs_flag(parser)
    add("--print-config", action="store_true",
        help="show every setting and where it comes from, and train nothing")  # fmt: skip
    add_encoder_flag(parser)
    return parser


def _describe_keys() -> str:
    lines = ["FUSION's keys, with their defaults:"]
    for field in dataclasses.fields(keys.Modelled):
        flag = f"  --{field.name} {shown_value(field.default)}"
        lines.append(f"{flag:<36} {field.metadata['help']}")
    return "\n".join([*lines, f"  --{keys.RATES + ' JSON':<32} The probability of each rate"])


def _split_keys(args: Sequence[str]) -> tuple[list[str], dict[str, Origin]]:
    """Take out `--KEY VALUE`. A switch may stand alone, or be turned off as `--no-KEY`."""
    rest, found, words = [], {}, list(reversed(args))
    while words:
        word = words.pop()
        flag, equals, value = word.partition("=")
        key = plain_name(flag[2:]) if flag.startswith("--") else ""
        if key.startswith("no_") and key[3:] in keys.KNOWN and not equals:
            key, value = key[3:], "false"
        elif key not in keys.KNOWN:
            rest.append(word)
            continue
        elif not equals and words and not words[-1].startswith("--") and words[-1] != "-h":
            value = words.pop()
        elif not equals:
            if not isinstance(keys.DEFAULTS.get(key, False), bool):
                raise UsageError(f"{flag} needs a value.")
            value = "true"
        found[key] = Origin(value, flag, Rank.CALLER)
    return rest, found


def _listing(name: str, section: Translated) -> str:
    one = section.experiment
    loads = ", ".join(f"{load:g}" for load in one.loads)
    lines = [f"# [{name}]: {one.trials} trial(s) at each of {loads} Erlang. The first:\n"]
    if one.search_trials:
        lines.append(f"# Each load has a search of {one.search_trials} trial(s) from here.\n")
    for setting, schedule in one.schedules.items():
        fields = ", ".join(f"{key} {value}" for key, value in vars(schedule).items())
        lines.append(f"# algo.{setting} moves by episode: {fields}\n")
    return "".join(lines) + listing(section.resolved)


def _report(ended: Iterable[tuple[runs.Run, Any]]) -> None:
    """Each result as it comes, so that an interruption loses none."""
    for number, (run, result) in enumerate(ended):
        lines = {"run": result.run_dir, "load": f"{run.config.env_kwargs['load']:g} Erlang"}
        if run.search:
            lines["best"] = result.config_path if result.best else "no trial is complete"
        else:
            (mean, spread, _), episodes = result.evaluation, run.config.runner.eval_episodes
            lines["steps"] = f"{result.steps:,}"
            lines["return"] = f"{mean:.2f} +/- {spread:.2f} over {episodes} episodes"
            lines["blocking"] = f"{result.eval_info['blocking']:.2%}"
            lines["policy"] = result.run_dir.policy_path
        text = "\n".join(f"{name + ':':<10}{printable(value)}" for name, value in lines.items())
        print("\n" * bool(number) + text, flush=True)

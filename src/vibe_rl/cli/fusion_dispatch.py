"""Finds the command lines that name a FUSION config or run. Only those import `vibe_rl.fusion`."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from vibe_rl.configs.formats.documents import parse_document
from vibe_rl.configs.formats.fusion_markers import PLAN_FILE, SCHEDULES_FILE, is_fusion
from vibe_rl.configs.layers import plain_name
from vibe_rl.configs.schedules import run_of, stored_schedules
from vibe_rl.errors import UsageError
from vibe_rl.run_dir import RunDir

log = logging.getLogger("vibe_rl")

Command = Callable[[Sequence[str], str], None]


def command_for(name: str, args: Sequence[str]) -> Command | None:
    """What stands in for the command `name`, if its config or its run is FUSION's."""
    if name == "resume" and any(_is_fusion_run(RunDir.at(word)) for word in args):
        from vibe_rl.fusion import command

        return command.resume
    for path in _configs(args) if name in ("train", "tune") else ():
        run = run_of(path)
        if _is_fusion_file(path):
            if name == "tune":
                raise UsageError(
                    f"{path} is a FUSION config. Search with train --optimize_hyperparameters."
                )
            from vibe_rl.fusion import command

            return command.train
        if name == "tune" and stored_schedules(run):
            log.warning("A search does not follow the schedules in %s.", run / SCHEDULES_FILE)
        elif stored_schedules(run):
            from vibe_rl.fusion import command

            return functools.partial(command.repeat, source=run)
    return None


def _configs(args: Sequence[str]) -> list[Path]:
    paths = []
    for word, following in zip(args, [*args[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if plain_name(flag) in ("__config", "__config_path"):
            paths.append(Path(value if equals else following))
    return paths


def _is_fusion_file(path: Path) -> bool:
    # A pipe can be read only once. What cannot be read is refused alike by either command.
    return os.path.isfile(path) and is_fusion(parse_document(path))  # noqa: PTH113 (never raises)


def _is_fusion_run(run: RunDir) -> bool:
    return bool(stored_schedules(run)) if _has(run, "config.json") else _has(run, PLAN_FILE)


def _has(run: RunDir, name: str) -> bool:
    return os.path.isfile(run / name)  # noqa: PTH113 (never raises)

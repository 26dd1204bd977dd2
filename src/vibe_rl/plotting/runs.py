"""Finds the runs to plot, and decides which of them belong to one curve."""

import dataclasses
import functools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from vibe_rl.errors import UsageError
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import read_config
from vibe_rl.text import printable

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_log = logging.getLogger(__name__)

MAX_DEPTH = 4  # Enough for runs/<search>/trials/<trial>/<seed>.

_TIMESTAMP = re.compile(r"_\d{8}_\d{6}(-\d+)?$")
_SEED = re.compile(r"(^|[_-])seed[_-]?\d+$")


@dataclasses.dataclass(frozen=True)
class Run:
    """A metrics file, and the run directory that it belongs to, if any."""

    log: Path
    root: Path | None

    @property
    def path(self) -> Path:
        """What the run is named after: its directory, or a single file without the suffix."""
        return self.root or self.log.with_suffix("")

    @property
    def name(self) -> str:
        """The last name in its path that says more than a seed and a time."""
        path = _absolute(self.path)
        for part in reversed(path.parts):
            if name := _SEED.sub("", _TIMESTAMP.sub("", _SEED.sub("", part))):
                return name
        return path.name

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json. It is empty if there is none that can be read."""
        if self.root is not None and (path := RunDir.at(self.root).config_path).exists():
            try:
                return read_config(path)
            except UsageError as error:
                _log.warning("%s The curve is named after the directory.", error)
        return {}


def runs_at(path: Path, depth: int = MAX_DEPTH) -> list[Run]:
    """The run at a file or directory, or those up to `depth` folders below. There may be none."""
    if path.is_file():
        if path.name != "metrics.jsonl":
            return [Run(path, None)]
        folder = path.parent if path.parent.name else path.absolute().parent
        return [Run(path, folder.parent if folder.name == "logs" else folder)]
    for log in (RunDir.at(path).log_path(), path / "metrics.jsonl"):
        if log.is_file():
            return runs_at(log)
    folders = sorted(path.glob("[!.]*/") if depth else (), key=_natural_order)
    readable = (folder for folder in folders if os.access(folder, os.R_OK | os.X_OK))
    return [run for folder in readable for run in runs_at(folder, depth - 1)]


def locate_runs(paths: Paths) -> list[Run]:
    """The runs at `paths`, each once."""
    single = isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable)
    given: Any = [paths] if single else paths
    runs: dict[Path, Run] = {}
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A run is the path of a directory or a JSONL file, not {path!r}.")
        try:
            found = runs_at(Path(path))
        except OSError as error:
            raise UsageError(f"Cannot read the run {path}: {error.strerror or error}.") from None
        if not found:
            problem = "has no logs/metrics.jsonl" if Path(path).exists() else "does not exist"
            raise UsageError(f"{path} {problem}. Give a run, a directory of runs or a JSONL file.")
        for run in found:
            runs.setdefault(run.log.resolve(), run)
    if not runs:
        raise UsageError("There is nothing to plot. Give at least one run directory or JSONL file.")
    return list(runs.values())


def group_runs(runs: list[Run], group_by: str) -> dict[str, list[Run]]:
    """The runs under each curve's label, in the order of first appearance."""
    if group_by == "none":
        names = [_absolute(run.path).name for run in runs]
        uses = Counter(names)
        return {
            name if uses[name] == 1 else str(run.root or run.log): [run]
            for name, run in zip(names, runs, strict=True)
        }

    identities = [_identify(run) for run in runs]
    several_envs = len({env for _, env in identities}) > 1
    groups: dict[str, list[Run]] = {}
    for run, (name, env) in zip(runs, identities, strict=True):
        groups.setdefault(f"{name} on {env}" if several_envs and env else name, []).append(run)
    return groups


def title_of(runs: list[Run]) -> str:
    """What the runs have in common: their algorithm, their environment, or both."""
    names = {_identify(run)[0] for run in runs}
    envs = {str(run.config.get("env_id") or "") for run in runs}
    shared = [printable(*found) for found in (names, envs) if len(found) == 1 and all(found)]
    return " on ".join(shared) or f"{len(runs)} runs"


def _identify(run: Run) -> tuple[str, str]:
    """The names of the run's algorithm and of its environment, which may be unknown and empty."""
    config = run.config
    names = (config.get(key) for key in ("algorithm", "algo", "algo_name"))
    name = next((name for name in names if name and isinstance(name, str)), None)
    env = str(config.get("env_id") or "")
    if isinstance(options := config.get("env_kwargs"), dict):
        env += "".join(f" {key}={value}" for key, value in sorted(options.items()))
    if isinstance(wrappers := config.get("env_wrappers"), list):
        env += "".join(f" {wrapper}" for wrapper in wrappers)
    return name or run.name, env


def _natural_order(path: Path) -> list[Any]:
    """Puts seed_2 before seed_10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _absolute(path: Path) -> Path:
    # Unlike `resolve`, this keeps the name of a link, which is the name that the user gave.
    return Path(os.path.normpath(path.absolute()))

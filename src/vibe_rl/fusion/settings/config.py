"""Reads FUSION's INI files, variables and dicts into `sim_dict`s that know their origins."""

import copy
import enum
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vibe_rl.configs.formats.documents import read_document
from vibe_rl.configs.formats.fusion_markers import is_fusion
from vibe_rl.configs.layers import SECTIONS, Table, placed, plain_name, unquoted, without_places
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings import keys
from vibe_rl.options import listed

log = logging.getLogger("vibe_rl")

MAX_SECTIONS = 100
RUN_SECTION = re.compile(r"s[1-9][0-9]{0,5}")
_VARIABLES = {f"FUSION_{key.upper()}": key for key in keys.KNOWN}
_VARIABLES["USE_UNIFIED_ENV"] = "use_unified_env"

Source = str | os.PathLike[str] | Mapping[str, Any]


class Rank(enum.IntEnum):
    """Later ones win. The YAML file of hyperparameters lies between FILE and VARIABLE."""

    DEFAULT = 0
    FILE = 1
    VARIABLE = 2
    CALLER = 3


class Origin(NamedTuple):
    value: Any
    place: str | None
    rank: Rank
    folder: Path | None = None  # Of the file that it is in.


class SimDict(dict[str, Any]):
    """One simulation's settings.

    FUSION's scripts hold these both flat and under "s1", so `["s1"]` gives the dict itself, and
    `["s2"]` the further run of that name.
    """

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[str, Origin] = {}
        self.further: dict[str, SimDict] = {}
        self.notices: list[str] = []
        self.logged: set[str] = set()  # The notices that the user has seen.

    def __missing__(self, key: str) -> "SimDict":
        return self if key == "s1" else self.further[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "s1" or key in self or key in self.further else default

    def put(self, key: str, origin: Origin) -> None:
        with placed(origin.place):
            self[key] = keys.typed(key, origin.value)
        self.origins[key] = origin._replace(value=copy.copy(self[key]))

    def place(self, key: str) -> str | None:
        return self.origins[key].place

    def about(self, key: str, instead: str) -> str:
        """One line of a notice."""
        place = self.place(key)
        return f"{place + ': ' if place else ''}{key:.60} = {self[key]!s:.100}: {instead}."

    def find(self, key: str, name: str | None = None, *, above: bool = True) -> Path | None:
        """The file that `key` names. FUSION's paths start at its root, some way above the INI."""
        text = str(self[key] if name is None else name)
        folder = self.origins[key].folder
        roots = [Path()] if folder is None else [folder, Path()]
        roots += folder.absolute().parents if folder and above and re.search(r"[/\\]", text) else []
        spellings = (os.path.expanduser(x) for x in (text, text.replace("\\", "/")))  # noqa: PTH111
        paths = (root / spelling for spelling in spellings for root in roots)
        return next(filter(os.path.isfile, paths), None)


def given(settings: Mapping[str, Any] | None) -> dict[str, Origin]:
    """A caller's overrides. `vars` of FUSION's parsed arguments will do."""
    if not isinstance(settings, Mapping | None):
        raise UsageError(f"Overrides come in a dict, such as vars(args), not {settings!r:.60}.")
    return {
        key: Origin(value, None, Rank.CALLER)
        for key, value, _ in _entries(settings or {})
        if value is not None and key not in ("config", "config_path")
    }


def read_configs(documents: Sequence[Table], overrides: Mapping[str, Origin]) -> SimDict:
    """The first run of some files, each laid over the one before, with the further runs in it."""
    base: dict[str, Origin] = {}
    runs: dict[str, dict[str, Origin]] = {}
    clashes = []
    for document in documents:
        if not is_fusion(document):
            raise UsageError(
                f"{document.source} is no FUSION config: it has no [general_settings]."
            )
        folder, shared, parts = Path(document.source).parent, SimDict(), []
        for name, content in document.items():
            section = plain_name(name)
            is_section = isinstance(content, Table) and section not in (*SECTIONS, keys.RATES)
            table = content if is_section else _only(document, name)
            parts.append((section, is_section, _entries(table)))
        with placed(document.source):
            _check_count(key for *_, entries in parts for key, _, _ in entries)
        for section, is_section, entries in parts:
            for key, value, place in entries:
                origin = Origin(value, place, Rank.FILE, folder)
                if is_section and RUN_SECTION.fullmatch(section):
                    runs.setdefault(section, {})[key] = origin
                elif key != "format_version":
                    before = shared.origins.get(key)
                    shared.put(key, origin)
                    counts = key in keys.DEFAULTS or keys.is_native(key)
                    if before and before.value != shared[key] and counts:
                        clashes.append(shared.about(key, f"it replaces that at {before.place}"))
            if is_section and RUN_SECTION.fullmatch(section):
                runs.setdefault(section, {})
        base |= shared.origins
    base |= runs.pop("s1", {})
    _check_sections(1 + len(runs))
    on_top = _variables() | dict(overrides)
    further = {name: base | own | on_top for name, own in runs.items()}
    first = _joined({"s1": base | on_top} | further)
    first.notices = clashes + _unknown_variables()
    return first


def as_sim_dict(source: Source, overrides: Mapping[str, Any] | None = None) -> SimDict:
    """A checked copy of a file's settings or of a dict, which is flat or has "s1", "s2"..."""
    on_top = given(overrides)
    if isinstance(source, str | os.PathLike):
        return read_configs([read_document(source)], on_top)
    if not isinstance(source, Mapping):
        raise UsageError(f"A FUSION config is a path or a dict, not {source!r:.60}.")
    runs = {name: x for name, x in source.items() if RUN_SECTION.fullmatch(str(name))}
    for name, settings in runs.items():
        if not isinstance(settings, Mapping):
            raise UsageError(f"sim_dict[{name!r}] must be a dict, but is {settings!r:.60}.")
    main = runs.pop("s1", source)
    if main.get("s1", main) is not main:  # A script has wrapped what was already under "s1".
        return as_sim_dict({**main, **{k: v for k, v in source.items() if k != "s1"}}, overrides)
    # What was set beside "s1" is meant for every run.
    on_top = (_origins(source) if main is not source else {}) | on_top
    runs = (source.further if isinstance(source, SimDict) else {}) | runs
    _check_sections(1 + len(runs))
    origins = {name: _origins(main) | _origins(own) | on_top for name, own in runs.items()}
    first = _joined({"s1": _origins(main) | on_top} | origins)
    if isinstance(main, SimDict):
        first.notices, first.logged = main.notices, main.logged
    return first


def sections_of(sim_dict: SimDict) -> dict[str, SimDict]:
    return {"s1": sim_dict, **sim_dict.further}


def log_notices(logged: set[str], notices: Iterable[str]) -> None:
    """Log, as one notice, those that are not in `logged` yet."""
    if new := [line for line in dict.fromkeys(notices) if line not in logged]:
        logged.update(new)
        log.warning("Not modelled, or not as written:\n  %s", "\n  ".join(new))


def _check_sections(count: int) -> None:
    if count > MAX_SECTIONS:
        raise UsageError(f"The config has {count:,} runs [sN]. The limit is {MAX_SECTIONS}.")


def _check_count(names: Iterable[str]) -> None:
    """Each unknown key is compared with all the known ones, in case it is misspelt."""
    known = {*keys.KNOWN, "format_version"}
    others = [name for name in dict.fromkeys(names) if name not in known]
    if len(others) > keys.MAX_OTHER_KEYS:
        raise UsageError(
            f"{len(others):,} keys are not FUSION's, such as {others[-1]:.60}, and the limit is "
            f"{keys.MAX_OTHER_KEYS}. Remove those that are not needed."
        )


def _joined(runs: dict[str, dict[str, Origin]]) -> SimDict:
    _check_count(key for origins in runs.values() for key in origins)
    made = {}
    for name, origins in runs.items():
        made[name] = sim_dict = SimDict()
        # A default file, such as a network's, is looked for beside the config too.
        folder = next((origin.folder for origin in origins.values() if origin.folder), None)
        defaults = {k: Origin(v, None, Rank.DEFAULT, folder) for k, v in keys.DEFAULTS.items()}
        for key, origin in (defaults | origins).items():
            sim_dict.put(key, origin)
        # So that a plain copy of the dict still finds its files.
        for key in ("network", "mod_assumption_path", "hyperparams_path"):
            path = sim_dict[key] and sim_dict.find(key)
            if path and not os.path.isfile(sim_dict[key]):  # noqa: PTH113 (never raises)
                sim_dict.put(key, sim_dict.origins[key]._replace(value=str(path.absolute())))
    first = made.pop("s1")
    first.further = made
    return first


def _origins(settings: Mapping[str, Any]) -> dict[str, Origin]:
    """A loaded dict's, where the script has left the value alone."""
    loaded = settings.origins if isinstance(settings, SimDict) else {}
    found = {}
    for key, value, _ in _entries(settings):
        old = loaded.get(key)
        if old and isinstance(value, keys.PLAIN) and old.value == value:
            found[key] = old
        elif not RUN_SECTION.fullmatch(key):
            # A plain dict stands for the INI file, so it lies under the YAML file.
            rank = Rank.CALLER if loaded or keys.is_native(key) else Rank.FILE
            found[key] = Origin(value, None, rank, old and old.folder)
    return found


def _entries(settings: Mapping[str, Any]) -> list[tuple[str, Any, str | None]]:
    """Each key, value and place. This library's own sections become dotted keys."""
    places = settings.places if isinstance(settings, Table) else {}
    entries = []
    for name, value in settings.items():
        section, dot, field = str(name).partition(".")
        if isinstance(value, Mapping) and is_fusion({str(name): value}):  # A section of the INI.
            entries += _entries(value)
            continue
        if plain_name(section) in SECTIONS and not dot and isinstance(value, Mapping):
            inner = value.places if isinstance(value, Table) else {}
            items = [(f"{section}.{key}", item, inner.get(key)) for key, item in value.items()]
        else:
            items = [(str(name), value, places.get(name))]
        for key, item, place in items:
            section, dot, field = key.partition(".")
            key = f"env_kwargs.{field}" if plain_name(section) == "env_kwargs" else plain_name(key)
            entries.append((key, without_places(item), place))
    return entries


def _only(document: Table, name: str) -> Table:
    table = Table(document.source)
    table.put(name, document[name], document.places.get(name))
    return table


def _variables() -> dict[str, Origin]:
    """`FUSION_<KEY>`, and `USE_UNIFIED_ENV`. An empty one is unset."""
    return {
        key: Origin(unquoted(text), name, Rank.VARIABLE)
        for name, key in _VARIABLES.items()
        if (text := os.environ.get(name, "").strip())
    }


def _unknown_variables() -> list[str]:
    """A notice and no refusal, as the user's own scripts may have such as FUSION_HOME."""
    ours = (name for name in sorted(os.environ) if name.upper().startswith("FUSION_"))
    unknown = [name for name in ours if name not in _VARIABLES and os.environ[name].strip()]
    return [f"{listed(unknown)}: a variable is read only if it names a key."] if unknown else []

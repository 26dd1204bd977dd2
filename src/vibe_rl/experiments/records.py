"""The files that mark a directory as the parent of seeds, or as a search."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.files import RunPath, exclusive, write_atomically
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import FORMAT_VERSION, read_config
from vibe_rl.text import shell_word

SEEDS_FILE = "seeds.json"
SEARCH_FILE = "search.json"

_SEARCH_FIELDS: dict[str, type] = {
    **dict.fromkeys(("trials", "seeds", "test_seeds"), int),
    **dict.fromkeys(("prune", "lower_is_better", "shared"), bool),
    **dict.fromkeys(("metric", "study_name"), str),
    **dict.fromkeys(("space", "config"), dict),
}


def write_record(path: Path, record: dict[str, Any]) -> None:
    """`read_config` reads it back, and refuses a later version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2)
    write_atomically(path, f"{text}\n".encode())


def stored_seeds(parent: RunDir) -> list[int]:
    seeds = read_config(parent / SEEDS_FILE).get("seeds")
    if not (isinstance(seeds, list) and seeds and all(type(seed) is int for seed in seeds)):
        raise UsageError(f"{parent / SEEDS_FILE} is damaged: seeds must be a list of numbers.")
    return seeds


def stored_search(parent: RunDir) -> dict[str, Any]:
    """The arguments of `tune`, with `config` as in config.json, and `shared` for `storage`."""
    search = read_config(parent / SEARCH_FILE)
    for name, kind in _SEARCH_FIELDS.items():
        if type(search.get(name)) is not kind:
            raise UsageError(f"{parent / SEARCH_FILE} is damaged: it has no valid {name}.")
    return {name: search[name] for name in _SEARCH_FIELDS}


def check_place(run_dir: RunPath, own: str | None) -> None:
    """Refuse a directory that holds another kind of thing than the one whose file is `own`."""
    if run_dir is None:
        return
    if not os.fspath(run_dir):
        raise UsageError("The run directory's name is empty.")
    run = RunDir.at(run_dir)
    kinds = {SEEDS_FILE: "the runs of train --seeds", SEARCH_FILE: "a search"}
    held = next((name for name in kinds if os.path.lexists(run / name)), None)
    if held != own and (held or run.has_run()):
        raise UsageError(
            f"{run} holds {kinds.get(held or '', 'a single run')}. Continue with vibe-rl resume, "
            "or choose another directory."
        )


@contextlib.contextmanager
def new_parent(name: str, run_dir: RunPath, *, shared: bool = False) -> Iterator[RunDir]:
    """Make `run_dir`, or `runs/<name>_<timestamp>`, without the folders of a single run.

    It goes again if a mistake shows before any run has logged a row. One that other processes may
    be at work in, which is `shared`, goes only if it is empty.
    """
    place = Path("runs" if run_dir is None else run_dir)
    new = [folder for folder in (place, *place.parents) if not os.path.lexists(folder)]
    parent = RunDir(name) if run_dir is None else RunDir.at(run_dir)
    if run_dir is None:
        new.insert(0, parent.root)
        for folder in (parent.checkpoints, parent.logs, parent.videos, parent.artifacts):
            folder.rmdir()
    # A path such as absent/../old does not exist yet, and still names an old directory.
    own = run_dir is None or not os.path.lexists(os.path.realpath(place))
    try:
        parent.root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problem = error.strerror or error
        raise UsageError(f"Cannot write in {parent}: {problem}. Choose another place.") from None
    try:
        yield parent
    except UsageError:
        with contextlib.suppress(OSError, UsageError):
            logs = parent.root.rglob(parent.log_path().name)
            if own and not shared and not any(log.stat().st_size for log in logs):
                with exclusive(parent):  # Another process may have won the race for the name.
                    shutil.rmtree(parent)
            for folder in filter(Path.exists, new if own else ()):
                folder.rmdir()
        raise


def how_to_resume(parent: RunDir, record: dict[str, Any]) -> str:
    """`record` is the config, in the form of config.json."""
    if record["eval_env"] or record.get("custom_optimizer") or not record["env_id"]:
        return f"the same call, with runner.resume set and run_dir={str(parent)!r}"
    more = f" --encoder MODULE:{record['encoder']}" if record["encoder"] else ""
    return f"vibe-rl resume {shell_word(parent)}{more}"

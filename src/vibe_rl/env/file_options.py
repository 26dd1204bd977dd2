"""Options that name a file. A run holds the text of each, and never needs the file again.

The text travels with the option's value, so it reaches every copy of the environment: in an
evaluation, a worker process or another machine.
"""

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from vibe_rl.errors import UsageError
from vibe_rl.files import read_text

log = logging.getLogger("vibe_rl")

MAX_FILE_BYTES = 1 << 20
MAX_HELD_BYTES = 3 << 20  # As JSON. The rest of config.json's 4 MiB is for the settings.


class FileOption(str):
    """A path in a run's `env_kwargs`. It has the file's text once the environment has read it."""

    text: str | None = None
    compared = False  # Whether `text` has been compared with the file as it is now.

    def __deepcopy__(self, memo: object) -> Self:
        return self


def read_file(path: str | os.PathLike[str]) -> str:
    """The text of the file, of up to 1 MiB, that an option of your environment names.

    Call it in the constructor, with the option's value just as it came. A run then holds the text,
    and gives the same text again when it is resumed or evaluated, whatever has become of the file.
    """
    return option_text(path, "file", MAX_FILE_BYTES)


def option_text(path: str | os.PathLike[str], what: str, limit: int, cp1252: bool = False) -> str:
    """`read_file`, with the arguments of `files.read_text`."""

    def from_disk() -> str:
        return read_text(_expanded(path), what, limit, cp1252=cp1252)

    if not isinstance(path, FileOption):
        return from_disk()
    if path.text is None:
        path.text = from_disk()
    elif not path.compared:
        with contextlib.suppress(UsageError):  # The run needs no file.
            if from_disk() != path.text:
                log.warning(
                    "The %s %s has changed since the run began, so the run's own copy is used. To "
                    "use the file as it is now, name it in env_kwargs for a new run or for eval.",
                    what,
                    path,
                )
    path.compared = True
    return path.text


def is_held(value: Any) -> bool:
    return isinstance(value, FileOption) and value.text is not None


def names_file(value: Any) -> bool:
    """Whether an option's value is the path of a file that exists, or whose text is held."""
    if is_held(value):
        return True
    return isinstance(value, str | os.PathLike) and os.path.isfile(_expanded(value))  # noqa: PTH113 (never raises)


def tracked(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, in which each path of a file will keep the text that the environment reads."""
    return {
        name: FileOption(value) if type(value) is str and names_file(value) else value
        for name, value in options.items()
    }


def held_texts(values: Iterable[Any]) -> dict[str, str]:
    """By its path, the text of each file among options' values. Records call it `env_files`."""
    texts = {str(value): value.text for value in values if is_held(value)}
    if len(json.dumps(texts)) > MAX_HELD_BYTES:
        raise UsageError(
            f"A run holds up to {MAX_HELD_BYTES:,} bytes of its environment's files, as JSON, and "
            f"{', '.join(texts):.200} would take more. Make them smaller."
        )
    return texts


def with_texts(options: Mapping[str, Any], texts: Any) -> dict[str, Any]:
    """`options` with the `env_files` of a record. A value that has its text already keeps it."""
    if not (isinstance(texts, Mapping) and all(isinstance(one, str) for one in texts.values())):
        raise UsageError(f"env_files must hold each file's text by its path, not {texts!r:.60}.")
    restored = dict(options)
    for name, value in options.items():
        if isinstance(value, str) and value in texts and not is_held(value):
            restored[name] = FileOption(value)
            restored[name].text = texts[value]
    return restored


def _expanded(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (never raises)

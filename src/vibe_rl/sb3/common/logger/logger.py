"""The logger, and choosing its folder and formats."""

import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vibe_rl import extras
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.sb3.common.logger.formats import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
)
from vibe_rl.sb3.common.logger.tensorboard import TensorBoardOutputFormat
from vibe_rl.text import printable

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50

Folder = str | os.PathLike[str]
Exclude = str | Sequence[str] | None

_FORMATS: dict[str, Callable[[Path, str], KVWriter]] = {
    "stdout": lambda folder, suffix: HumanOutputFormat(sys.stdout),
    "log": lambda folder, suffix: HumanOutputFormat(folder / f"log{suffix}.txt"),
    "csv": lambda folder, suffix: CSVOutputFormat(folder / f"progress{suffix}.csv"),
    "json": lambda folder, suffix: JSONOutputFormat(folder / f"progress{suffix}.json"),
    "tensorboard": lambda folder, suffix: TensorBoardOutputFormat(folder),
}


class Logger:
    """Holds what is recorded until `dump` writes it to each of `output_formats`."""

    def __init__(self, folder: Folder | None, output_formats: list[Any]) -> None:
        self.dir = None if folder is None else os.fspath(folder)
        self.output_formats = output_formats
        self.level = INFO
        self.name_to_value: dict[str, Any] = defaultdict(float)
        self.name_to_count: dict[str, int] = defaultdict(int)
        self.name_to_excluded: dict[str, tuple[str, ...]] = {}

    @staticmethod
    def to_tuple(string_or_tuple: Exclude) -> tuple[str, ...]:
        names = string_or_tuple
        return (names,) if isinstance(names, str) else tuple(names or ())

    def record(self, key: str, value: Any, exclude: Exclude = None) -> None:
        """Keep the latest value of `key`. `exclude` names formats to leave it out of."""
        self.name_to_value[key] = value
        self.name_to_excluded[key] = self.to_tuple(exclude)

    def record_mean(self, key: str, value: float | None, exclude: Exclude = None) -> None:
        """Keep the mean of the values of `key` since the last dump."""
        if value is not None:
            count = self.name_to_count[key] = self.name_to_count[key] + 1
            self.record(key, (self.name_to_value[key] * (count - 1) + value) / count, exclude)

    def dump(self, step: int = 0) -> None:
        if self.level == DISABLED:
            return
        # Reading `name_to_value` with a key that was never recorded adds it, as 0.
        excluded = {key: self.name_to_excluded.get(key, ()) for key in self.name_to_value}
        for output in self.output_formats:
            if hasattr(output, "write"):
                output.write(self.name_to_value, excluded, step)
        for held in (self.name_to_value, self.name_to_count, self.name_to_excluded):
            held.clear()

    def log(self, *args: Any, level: int = INFO) -> None:
        for output in self.output_formats:
            if level >= self.level and hasattr(output, "write_sequence"):
                output.write_sequence([str(arg) for arg in args])

    def debug(self, *args: Any) -> None:
        self.log(*args, level=DEBUG)

    def info(self, *args: Any) -> None:
        self.log(*args, level=INFO)

    def warn(self, *args: Any) -> None:
        self.log(*args, level=WARN)

    def error(self, *args: Any) -> None:
        self.log(*args, level=ERROR)

    def set_level(self, level: int) -> None:
        self.level = level

    def get_dir(self) -> str | None:
        return self.dir

    def close(self) -> None:
        """Release the files. All that was dumped is on disk, and a later dump opens them again."""
        for output in self.output_formats:
            output.close()


def make_output_format(_format: str, log_dir: Folder, log_suffix: str = "") -> KVWriter:
    _check_format(_format)
    return _FORMATS[_format](Path(log_dir), log_suffix)


def configure(folder: Folder | None = None, format_strings: Sequence[str] | None = None) -> Logger:
    """A logger for `model.set_logger`, with any of stdout, log, csv, json and tensorboard.

    The defaults are $SB3_LOGDIR or a temporary folder, and $SB3_LOG_FORMAT or "stdout,log,csv".
    """
    if format_strings is None:
        format_strings = os.environ.get("SB3_LOG_FORMAT", "stdout,log,csv")
    if isinstance(format_strings, str):
        format_strings = format_strings.split(",")
    names = [name.strip() for name in format_strings if name.strip()]
    for name in names:  # All of them first, so that a mistake empties no earlier log.
        _check_format(name)
    has_files = bool(set(names) - {"stdout"})
    if folder is None and has_files:
        folder = os.environ.get("SB3_LOGDIR") or tempfile.mkdtemp(prefix="vibe_rl-")
    logger = Logger(folder, [make_output_format(name, folder or "") for name in names])
    if has_files:
        logger.info(f"Logging to {printable(logger.dir)}")
    return logger


def logger_for(
    verbose: int = 0,
    tensorboard_log: Folder | None = None,
    tb_log_name: str = "",
    reset_num_timesteps: bool = True,
) -> Logger:
    """The logger of one `learn`. It starts the next folder `NAME_n`, or continues the latest."""
    names = ["stdout"] if verbose >= 1 else []
    if tensorboard_log is None:
        return configure(None, names)
    number = get_latest_run_id(tensorboard_log, tb_log_name) + bool(reset_num_timesteps)
    return configure(Path(tensorboard_log, f"{tb_log_name}_{number}"), [*names, "tensorboard"])


def get_latest_run_id(log_path: Folder = "", log_name: str = "") -> int:
    """The largest n of the folders `log_name`_n, or 0."""
    stem = Path(log_path, f"{log_name}_")  # The name may hold folders.
    pattern = re.compile(re.escape(stem.name) + "([0-9]+)")
    matches = (pattern.fullmatch(path.name) for path in stem.parent.glob("*"))
    return max((int(match[1]) for match in matches if match), default=0)


def _check_format(name: str) -> None:
    if name not in _FORMATS:
        raise UsageError(f"There is no log format {name!r}. {suggestion(name, _FORMATS)}")
    if name == "tensorboard":
        extras.require("tensorboard", "Logging to TensorBoard")

"""Compact log lines on standard error."""

import logging
import sys
from collections.abc import Mapping
from os import PathLike
from typing import Any

from vibe_rl.text import printable, printable_lines

_log = logging.getLogger("vibe_rl")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because progress bars and notebooks swap it."""

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.args, tuple):  # A line break in a path is not one of the message's.
            record.args = tuple(printable(x) if isinstance(x, PathLike) else x for x in record.args)
        try:
            sys.stderr.write(printable_lines(self.format(record)) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def setup_logging(level: int | str = logging.INFO) -> None:
    """Print the library's messages as `I 2026-01-31 09:05:00.250 [vibe_rl] text`.

    Calling it again only changes the level.
    """
    if not any(isinstance(handler, _StderrHandler) for handler in _log.handlers):
        handler = _StderrHandler()
        layout = "%(levelname).1s %(asctime)s.%(msecs)03d [%(name)s] %(message)s"
        handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S"))
        _log.addHandler(handler)
    _log.setLevel(level)
    # absl, which Orbax logs through, may add a root handler that would print each line again.
    _log.propagate = False


def log_step_progress(
    step: int, total_steps: int, metrics: Mapping[str, Any] | None = None
) -> None:
    """Log one line such as `step 250/1000 (25.0%) | loss=0.1`."""
    percent = 100 * step / total_steps if total_steps > 0 else 100.0
    line = f"step {step}/{total_steps} ({percent:.1f}%)"
    shown = [
        printable(f"{name}={_short(value)}")
        for name, value in (metrics or {}).items()
        if name not in ("step", "wall_time")
    ]
    _log.info("%s", f"{line} | {' '.join(shown)}" if shown else line)


def _short(value: Any) -> str:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"

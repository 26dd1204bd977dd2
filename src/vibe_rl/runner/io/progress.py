"""Shows a run's progress on standard error: a bar on a terminal, log lines elsewhere."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vibe_rl.metrics import log_step_progress
from vibe_rl.runner.report import Observer, Report, Row

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 5.0
_RECENT_EPISODES = 20
_SHOWN = ("eval_return", "eval_success_rate", "sps")


class _Latest:
    """The newest value of each metric, with the return averaged over recent episodes."""

    def __init__(self) -> None:
        self.values: Row = {}
        self._returns: list[float] = []

    def update(self, report: Report, rows: list[Row]) -> None:
        if len(report.episode_steps):
            new = report.episodes["episode_return"][-_RECENT_EPISODES:].tolist()
            self._returns = (self._returns + new)[-_RECENT_EPISODES:]
            self.values["return"] = sum(self._returns) / len(self._returns)
        for row in rows:
            self.values |= {name: row[name] for name in _SHOWN if name in row}


def log_lines(total: int, label: str = "") -> Observer:
    """Logs at every few seconds, and at each evaluation that is at least a second later."""
    latest, last_line = _Latest(), -math.inf

    def observe(step: int, report: Report, rows: list[Row]) -> None:
        nonlocal last_line
        latest.update(report, rows)
        pause = 1.0 if rows and "eval_return" in rows[-1] else _SECONDS_BETWEEN_LINES
        if step == total or (rows and time.monotonic() - last_line >= pause):
            log_step_progress(step, total, ({"run": label} if label else {}) | latest.values)
            last_line = time.monotonic()

    return observe


def new_bar(*, transient: bool = False) -> "Progress":
    """A bar on standard error. A transient one leaves no line behind."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    return progress.Progress(*columns, console=console, refresh_per_second=4, transient=transient)


@contextlib.contextmanager
def progress_display(total: int, name: str, *, bar: bool) -> Iterator[Observer]:
    """A run off the main thread may be one of several: it gets no bar, and names its lines."""
    if threading.current_thread() is not threading.main_thread():
        yield log_lines(total, name)
        return
    if not (bar and sys.stderr.isatty()):
        yield log_lines(total)
        return
    display, latest = new_bar(), _Latest()
    task, started = display.add_task("compiling", total=None), False

    def observe(step: int, report: Report, rows: list[Row]) -> None:
        nonlocal started
        latest.update(report, rows)
        if not started:  # Neither compiling nor a resumed run's head start counts as speed.
            display.reset(task, total=total, completed=step)
            started = True
        layouts = {"return": "return {:,.2f}", "sps": "{:,.0f} steps/s"}
        parts = [text.format(latest.values[k]) for k, text in layouts.items() if k in latest.values]
        display.update(task, completed=step, description="  ".join(parts))

    with display:
        yield observe

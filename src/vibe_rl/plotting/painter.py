"""Draws a command's curve in a second process, which loads matplotlib while the run trains.

In a thread, that import would hold the interpreter's lock for a fifth of a short run.
"""

import contextlib
import contextvars
import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vibe_rl.plotting.config import PlotConfig
from vibe_rl.plotting.plot import plot_groups, plot_training
from vibe_rl.plotting.series import Series
from vibe_rl.workers import cores

_painter = contextvars.ContextVar["subprocess.Popen[bytes] | None"]("painter", default=None)


@contextlib.contextmanager
def painter_standing_by() -> Iterator[None]:
    """For this thread's next `paint`. The process ends with its parent, as its input closes."""
    if cores() == 1 or _may_have_own_style():
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Out of the reach of Ctrl-C.
    ) as process:
        token = _painter.set(process)
        try:
            yield
        finally:
            _painter.reset(token)
            process.kill()


def paint(run: Path, picture: Path) -> None:
    """`plot_training`. If the painter has anything to say, it is done again here, to say it."""
    process = _painter.get()
    if process is not None and process.poll() is None and not _may_have_own_style():
        request = json.dumps([os.fspath(path.absolute()) for path in (run, picture)])
        complaints, _ = process.communicate(f"{request}\n".encode())
        if not (complaints or process.returncode):
            return
    plot_training(run, picture)


def _may_have_own_style() -> bool:
    return "matplotlib" in sys.modules


def _serve() -> None:
    rehearsal = {"run": [Series(np.arange(2.0), np.arange(2.0), np.ones(2))]}  # It loads the fonts.
    plot_groups(rehearsal, "step", "return", PlotConfig(), None).savefig(io.BytesIO())
    if request := sys.stdin.readline():
        plot_training(*map(Path, json.loads(request)))
    sys.stderr.flush()
    os._exit(0)  # The command is waiting, and there is nothing to tidy.


if __name__ == "__main__":
    _serve()

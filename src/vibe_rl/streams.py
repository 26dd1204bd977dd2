"""Standard streams for a process of our own, which nothing that happens to them can stop."""

import contextlib
import io
import os
import select
import sys
import threading
from typing import Any, TextIO

_STDOUT, _STDERR = 1, 2
_protected = threading.Event()


class Sink(io.FileIO):
    """Drops what cannot be written, as to a closed pipe or a full disk, and remembers why."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            # None would mean a full pipe that somebody has made non-blocking.
            while (written := super().write(data)) is None:
                select.select([], [self], [])
            return written
        except OSError as error:
            self.error = error
            return len(data)


def owns_process() -> bool:
    """Whether this process is a command or a worker of ours, and not another program."""
    return _protected.is_set()


def protect_streams(*, divert: bool = False) -> Sink:
    """Make writing to the standard streams safe for good, and return where `sys.stdout` writes.

    With `divert`, only `sys.stdout` still reaches standard output. What C code or a child process
    writes there goes to standard error.
    """
    _protected.set()
    # Otherwise the next file to be opened would get a closed stream's number, and its text.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sink = Sink(os.dup(_STDOUT) if divert else _STDOUT, "w", closefd=False)
    sys.stdout = _text(sink, sys.stdout)
    sys.stderr = _text(Sink(_STDERR, "w", closefd=False), sys.stderr)
    if divert:
        os.dup2(_STDERR, _STDOUT)
    if hasattr(select, "poll"):
        threading.Thread(target=_silence_when_closed, name="streams", daemon=True).start()
    return sink


def _text(sink: Sink, old: TextIO | None) -> TextIO:
    if old is not None:
        with contextlib.suppress(OSError):
            old.flush()
        if os.name == "nt" and old.isatty():  # A console takes Unicode only through Python's own.
            return old
    encoding = getattr(old, "encoding", None)
    return io.TextIOWrapper(
        io.BufferedWriter(sink), encoding, "backslashreplace", line_buffering=True
    )


def _silence_when_closed() -> None:
    """For code that writes to the descriptors themselves, and would take the error for its own."""
    poller, watched = select.poll(), {_STDOUT, _STDERR}
    for descriptor in watched:
        poller.register(descriptor, 0)  # An error or a hang-up is reported without being asked for.
    while watched:
        for descriptor, _ in poller.poll():
            poller.unregister(descriptor)
            watched.remove(descriptor)
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

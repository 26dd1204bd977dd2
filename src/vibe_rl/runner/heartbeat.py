"""Shows that long work is alive, even while compiled code holds its thread."""

import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator

log = logging.getLogger("vibe_rl")

SECONDS_BETWEEN_LINES = 5.0


@contextlib.contextmanager
def heartbeat(describe: Callable[[], str]) -> Iterator[None]:
    """Every few seconds, log what `describe` says and the time so far."""
    began, ended = time.monotonic(), threading.Event()

    def beat() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            log.info("%s (%.0f s)", describe(), time.monotonic() - began)

    # The context says which of several runs this is.
    threading.Thread(target=contextvars.copy_context().run, args=[beat], daemon=True).start()
    try:
        yield
    finally:
        ended.set()

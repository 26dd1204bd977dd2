"""Records a JAX trace of a few short chunks."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

log = logging.getLogger("vibe_rl")

_CHUNKS = 3
# A CPU's trace has an event for every kernel, which is millions in a whole chunk.
_SHORTER = 50


def trace_chunks(chunk: Callable[[int], object], count: int, folder: Path) -> None:
    """Call `chunk` a few times, with a small share of the `count` iterations that fill a chunk."""
    with tempfile.TemporaryDirectory() as draft:  # The profiler takes only paths that are UTF-8.
        with jax.profiler.trace(draft, create_perfetto_trace=True):
            for number in range(_CHUNKS):
                with jax.profiler.StepTraceAnnotation("chunk", step_num=number):
                    chunk(max(1, count // _SHORTER))
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    log.info("Wrote a trace to %s. Open its perfetto_trace.json.gz in Perfetto.", folder)

"""Carries a job to another process. It loads without JAX, whose settings must be made first."""

import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from vibe_rl.accel.dispatch import dispatch_inline
from vibe_rl.env.user_modules import search_in
from vibe_rl.errors import Interrupted, UsageError

if TYPE_CHECKING:
    from vibe_rl.experiments.jobs import Job, RunResult

_JAX_SETTINGS = (
    "JAX_COMPILATION_CACHE_DIR",
    "JAX_COMPILATION_CACHE_MAX_SIZE",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS",
)


class Payload(NamedTuple):
    job: bytes  # Made by this program for its own workers, and never stored.
    directory: str  # Relative paths, and the user's modules, are found from here.
    variables: dict[str, str]


def pack(job: "Job") -> Payload:
    import cloudpickle

    portable = job.portable()
    try:
        data = cloudpickle.dumps(portable)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"The environment, encoder or callbacks cannot be sent to another process: {error}. "
            "Build what they hold inside them, or use one worker and no Ray."
        ) from None
    variables = {name: os.environ[name] for name in _JAX_SETTINGS if name in os.environ}
    # Otherwise the first process on a GPU takes most of its memory.
    return Payload(data, str(Path.cwd()), variables | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def run_payload(payload: Payload, stop: Any = None) -> "RunResult | None":
    """The job's result, or None if it was stopped."""
    for name, value in payload.variables.items():
        os.environ.setdefault(name, value)
    try:
        os.chdir(payload.directory)
    except OSError:
        raise UsageError(
            f"A worker cannot see {payload.directory}. Start from a directory that all the "
            "machines share, at the same path."
        ) from None
    search_in(payload.directory)
    dispatch_inline()
    from vibe_rl.experiments.jobs import run_job

    # What an environment prints must not mix with the result.
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(Interrupted):
        return run_job(pickle.loads(payload.job), stop)
    return None

"""Jobs as Ray tasks. Ray places them, and starts one again if its worker dies."""

import contextlib
import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from vibe_rl.errors import UsageError
from vibe_rl.experiments.jobs import Job, RunResult
from vibe_rl.experiments.workers.payload import pack, run_payload
from vibe_rl.extras import require, unsupported

LOCAL = "local"
MAX_RETRIES = 3

_SECONDS_TO_ANSWER = 10
_SECONDS_TO_SAVE = 60
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would copy the directory, runs and all, and install a new environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# On any system, this keeps Ray on loopback. Without it, Ray replaces 127.0.0.1 by the address that
# routes to a public name server, and listens there.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayWorkers:
    """Starts a local instance or joins a cluster, unless the caller has connected already."""

    def __init__(self, address: str, count: int | None, devices: int) -> None:
        require("ray", "--ray")
        self._exit = contextlib.ExitStack()
        self._tasks: dict[Future[Any], Any] = {}
        self._ray = ray = self._exit.enter_context(_connection(address, count))
        resources = ray.cluster_resources()
        gpus = devices if resources.get("GPU") else 0
        capacity = resources["GPU"] // gpus if gpus else resources.get("CPU", 0)
        self.count = count or max(1, int(capacity))
        self._task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=MAX_RETRIES)(run_payload)

    def submit(self, job: Job) -> Future[RunResult | None]:
        reference = self._task.remote(pack(job))
        future: Future[RunResult | None] = Future()
        self._tasks[future] = reference

        def settle(done: Future[Any]) -> None:
            self._tasks.pop(future, None)
            error = done.exception()
            if error is None:
                future.set_result(done.result())
            elif isinstance(cause := getattr(error, "cause", None), UsageError | OSError):
                future.set_exception(cause)  # Its message says it all, without Ray's traceback.
            else:
                future.set_exception(error)

        reference.future().add_done_callback(settle)
        return future

    def close(self) -> None:
        with self._exit:
            tasks = dict(self._tasks)
            for reference in tasks.values():
                self._ray.cancel(reference)  # A run takes it for a Ctrl-C, and saves.
            wait(tasks, _SECONDS_TO_SAVE)


@contextlib.contextmanager
def _connection(address: str, cpus: int | None) -> Iterator[Any]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    if address not in (LOCAL, "auto"):
        _check_reachable(address)
    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ALWAYS))
        import ray

        # Ray reads both of these constants on import, which may have been long ago.
        _patch_private(stack, "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
        options: dict[str, Any] = {"logging_level": logging.ERROR}
        if address == LOCAL:
            stack.enter_context(patch.dict(os.environ, _LOOPBACK))
            _patch_private(stack, "ray_constants.ENABLE_RAY_CLUSTER", False)
            # With the dashboard and the statistics both off, this process would still start, and
            # ask three clouds' metadata servers where it is. Tasks have no use for it.
            _patch_private(stack, "node.Node.start_api_server", lambda *_, **__: None)
            options |= {"include_dashboard": False, "num_cpus": cpus}
            options["_node_ip_address"] = "127.0.0.1"
        stack.callback(ray.shutdown)
        try:
            with warnings.catch_warnings():
                # JAX warns of any fork, but each of Ray's becomes another program at once.
                warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
                ray.init(address, **options)
        except (ConnectionError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot use Ray at {address}: {reason:.200}") from None
        yield ray


def _patch_private(stack: contextlib.ExitStack, name: str, value: Any) -> None:
    """Ray has no public switch for these. Without them, it would reach beyond loopback."""
    try:
        stack.enter_context(patch(f"ray._private.{name}", value))
    except (AttributeError, ImportError):
        raise unsupported("ray", f"ray._private.{name}") from None


def _check_reachable(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, or auto")
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(
            f"Cannot reach Ray at {address!r:.80}: {reason}. For a local instance, give no address."
        ) from None

"""Connects the processes of one run through `jax.distributed`, and ends them together."""

import atexit
import contextlib
import ipaddress
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator

import jax
from jax.experimental.compilation_cache import compilation_cache

from vibe_rl.errors import Interrupted, ProcessError, UsageError
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.distributed.process_group import ProcessGroup

log = logging.getLogger("vibe_rl")

_NETWORK_WORDS = ("gloo", "nccl", "connection", "socket")


@contextlib.contextmanager
def connected(runner: RunnerConfig) -> Iterator[ProcessGroup]:
    """The processes that `runner` names, or that the caller has connected already."""
    if runner.coordinator is not None and not jax.distributed.is_initialized():
        _require_main_thread()
        _connect(runner, runner.coordinator)
    group = ProcessGroup(jax.process_count(), jax.process_index())
    if runner.coordinator is not None and runner.num_processes != group.size:
        raise UsageError(
            f"runner.num_processes is {runner.num_processes}, but JAX is already connected to "
            f"{group.size}. Leave out runner.coordinator, num_processes and process_id."
        )
    if group.size == 1:
        yield group
        return
    _require_main_thread()

    def heard(record: logging.LogRecord) -> bool:
        return group.is_primary or record.levelno >= logging.ERROR

    log.addFilter(heard)
    try:
        with _compiling_afresh(), _lost_contact(group), _telling(group):
            group.barrier()  # The first exchange has a short deadline, so it precedes slow work.
            yield group
            group.barrier()  # No process reports success before process 0's files are whole.
    finally:
        log.removeFilter(heard)


@contextlib.contextmanager
def _compiling_afresh() -> Iterator[None]:
    """On CPUs, only process 0 finds its programs in the compilation cache.

    With JAX 0.12, one that is loaded and one that is newly compiled can wait for each other for
    ever. The others compile anyway, so going without the cache costs no time.
    """

    def use(wanted: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", wanted)
        compilation_cache.reset_cache()  # JAX reads the setting only once.

    before = jax.config.values["jax_enable_compilation_cache"]
    use(before and jax.default_backend() != "cpu")
    try:
        yield
    finally:
        use(before)


@contextlib.contextmanager
def _telling(group: ProcessGroup) -> Iterator[None]:
    try:
        yield
    except (Exception, Interrupted) as error:
        # After a failure on the devices, the others are not where they could hear of it.
        if not group.stopped and not _is_from_devices(error):
            with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
                group.announce(error)
        raise


@contextlib.contextmanager
def _lost_contact(group: ProcessGroup) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if group.stopped:
            raise
        # JAX would wait at exit for minutes, for processes that are gone or are waiting for this.
        atexit.register(_leave)
        if _is_from_devices(error) and any(word in str(error).lower() for word in _NETWORK_WORDS):
            raise ProcessError(
                "Lost contact with another process of this run. Its checkpoints are intact: "
                "start every process again, and resume."
            ) from error
        raise


def _is_from_devices(error: BaseException) -> bool:
    # JAX gives some failures of a running program as a ValueError.
    return isinstance(error, jax.errors.JaxRuntimeError) or "Gloo" in str(error)


def _leave() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(1)


def _require_main_thread() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise UsageError(
            "A run across processes must be trained in the main thread, so not beside other seeds."
        )


def _connect(runner: RunnerConfig, address: str) -> None:
    host, _, port = address.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    # A machine may know its own name as loopback, so only a number says where to listen.
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    if _is_number(host):
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if bind is None and runner.process_id == 0:
            _check_free(host, int(port))
        bind = bind or address
    if runner.process_id == 0:
        log.info("Waiting for %d processes to join at %s.", runner.num_processes, address)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            address,
            runner.num_processes,
            runner.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind,
        )
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        raise UsageError(
            "runner.coordinator comes too late: this process has already used JAX. Create no array "
            "at import or before training, or call jax.distributed.initialize first yourself."
        ) from None


def _is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _check_free(host: str, port: int) -> None:
    """JAX would abort, or share the port with another run."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UsageError(
            f"Process 0 cannot listen at runner.coordinator {host}:{port}: "
            f"{os.strerror(error.errno or 0)}. Give this machine's address and a free port."
        ) from None

"""A CPU device with a single thread, for work whose kernels are too small to share.

XLA hands independent kernels to idle threads. For a small network, moving their data between
cores costs more than the kernels do, and no option of one compilation turns that off. So such a
run gets a CPU client of its own, and the process's usual one stays as it is.
"""

import functools
import os
import threading
from typing import Any

import jax

from vibe_rl.accel.switch import tuned_for_cpu
from vibe_rl.types import Cost
from vibe_rl.workers import cores

_THREADS = "PJRT_NPROC"
# Measured on two cores: up to here, one thread is at least as fast as both.
_MAX_MULTIPLICATIONS = 2**22
_MAX_ENVS = 32
# XLA shares a longer sum between threads, and it then rounds differently than on one.
_MAX_SUMMED = 2**15


def is_small(cost: Cost | None, num_envs: int, rollout_inputs: int, *, fused: bool) -> bool:
    """Whether a run is too small to gain from threads, and gives the same bits with or without.

    Networks that are `fused` have threads of their own, so only the rest of the work counts.
    """
    if cost is None or not tuned_for_cpu():
        return False
    if fused:
        return num_envs <= _MAX_ENVS
    # Gradients are summed over a minibatch, and the normaliser's statistics over a rollout.
    summed = max(cost.batch_size * cost.width, rollout_inputs)
    light = cost.batch_size * cost.weights <= _MAX_MULTIPLICATIONS
    return light and num_envs <= _MAX_ENVS and summed <= _MAX_SUMMED


def threads_are_chosen() -> bool:
    """Whether the user has said how many threads JAX computes with."""
    return _THREADS in os.environ


def thread_limit() -> int:
    """The threads that the fused kernels may use. They never change a result."""
    chosen = os.environ.get(_THREADS, "")
    return int(chosen) if chosen.isdecimal() else cores()


def single_thread_device() -> jax.Device | None:
    """The device, or None where it would not help or the user has chosen where JAX computes."""
    placed = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    chosen = threads_are_chosen() or placed or not jax.sharding.get_abstract_mesh().empty
    # Runs in other threads go side by side, and would queue for the one thread.
    beside_others = threading.current_thread() is not threading.main_thread()
    if jax.default_backend() != "cpu" or jax.process_count() > 1 or chosen or beside_others:
        return None
    return _device()


@functools.cache
def _device() -> jax.Device | None:
    os.environ[_THREADS] = "1"
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    except (ImportError, TypeError):  # jaxlib does not promise to keep this function.
        return None
    finally:
        del os.environ[_THREADS]

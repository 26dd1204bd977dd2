"""A CPU device with a single thread, for work whose kernels are too small to share.

XLA hands independent kernels to idle threads. For a small network, moving their data between
cores costs more than the kernels do, and no option of one compilation turns that off. So such a
run gets a CPU client of its own, and the process's usual one stays as it is.
"""

import functools
import operator
import os
import threading
from typing import Any

import jax

from vibe_rl.algorithms.base import Agent

_THREADS = "PJRT_NPROC"
# Measured on two cores: up to here, one thread is at least as fast as both.
_MAX_MULTIPLICATIONS = 2**22
_MAX_ENVS = 32


def is_small(agent: Agent) -> bool:
    """Whether the environments are few, and so are the multiplications of a gradient step."""
    config = agent.config
    rows = agent.min_budget // getattr(config, "n_minibatches", 1)
    widths = [agent.num_features, *getattr(config, "hidden_sizes", ())]
    multiplications = rows * sum(map(operator.mul, widths, widths[1:]))
    few = agent.task.num_envs <= _MAX_ENVS
    return few and agent.task.encoder is None and multiplications <= _MAX_MULTIPLICATIONS


def lone_thread() -> jax.Device | None:
    """The device, or None where it would not help or the user has chosen where JAX computes."""
    chosen = _THREADS in os.environ or jax.config.jax_default_device is not None  # type: ignore[attr-defined]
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

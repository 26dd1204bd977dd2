"""How JAX runs compiled code on a CPU, in the processes that are ours: commands and workers."""

import threading

_own_process = threading.Event()


def is_own_process() -> bool:
    """Whether JAX is ours to set up here, as `dispatch_inline` has shown."""
    return _own_process.is_set()


def dispatch_inline() -> None:
    """Run each call in the caller's thread. Handing it to another costs more than a small call.

    It must come before JAX's first computation. JAX reads no environment variable for it.
    """
    import jax

    _own_process.set()
    jax.config.update("jax_cpu_enable_async_dispatch", False)

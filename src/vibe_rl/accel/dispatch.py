"""How JAX runs compiled code on a CPU, in the processes that are ours: commands and workers."""


def dispatch_inline() -> None:
    """Run each call in the caller's thread. Handing it to another costs more than a small call.

    It must come before JAX's first computation. JAX reads no environment variable for it.
    """
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)

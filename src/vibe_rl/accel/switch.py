"""Which tricks apply to the code being traced."""

import contextlib

import jax

# Unlike a context variable, it is part of the key of every `jax.jit` cache.
_plain = jax.make_user_context(False)


def plain_jax(enabled: bool = True) -> contextlib.AbstractContextManager[None]:
    """Within this context, and in this thread, the library uses no CPU or GPU trick.

    Layers are then ordinary `jax.numpy` code, so `jax.jvp` and `jax.hessian` go through them.
    """
    return _plain(enabled)


def is_plain() -> bool:
    return _plain.value


def tuned_for_cpu() -> bool:
    return not is_plain() and jax.default_backend() == "cpu"


def tuned_for_accelerator() -> bool:
    return not is_plain() and jax.default_backend() != "cpu"

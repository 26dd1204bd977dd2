"""Loads the kernels for this CPU, and calls one from JAX."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vibe_rl.accel.kernels.build import HERE, INSTRUCTION_SETS, library_path
from vibe_rl.accel.single_thread import thread_limit
from vibe_rl.accel.switch import is_plain, tuned_for_cpu

_KERNELS = "forward", "backward", "adam", "threefry"

# Within `instruction_set(name)`, that one of `available()` is used in place of the fastest.
instruction_set = jax.make_user_context(None)


@functools.cache
def available() -> tuple[str, ...]:
    """The instruction sets that were built and that this machine runs, from the slowest up."""
    try:
        return register(HERE)
    except (OSError, jax.errors.JaxRuntimeError):  # Not built, or not for this platform or XLA.
        return ()


def register(folder: Path) -> tuple[str, ...]:
    jax.devices()  # Or XLA would put off its check of the handlers, and fail to start later.
    level = ctypes.CDLL(str(library_path("portable", folder))).vibe_rl_level()
    names = tuple(INSTRUCTION_SETS)[: level + 1]
    for name in names:
        library = ctypes.CDLL(str(library_path(name, folder)))
        library.vibe_rl_use_threads(thread_limit())
        for kernel in _KERNELS:
            handler = jax.ffi.pycapsule(library[f"vibe_rl_{kernel}"])
            jax.ffi.register_ffi_target(f"vibe_rl_{kernel}_{name}", handler, platform="cpu")
    return names


def obstacle() -> str | None:
    """Why no kernel applies to the code being traced, if that is so."""
    if not tuned_for_cpu():
        return "plain_jax is set" if is_plain() else "the fused kernels are for a CPU"
    if not jax.sharding.get_abstract_mesh().empty:
        return "the fused kernels cannot be split over devices"
    return None if available() else "this installation has no fused kernels for this machine"


def chosen() -> str:
    return instruction_set.value or available()[-1]


def fits(*arrays: Any) -> bool:
    return all(getattr(x, "dtype", None) == np.float32 and x.size for x in arrays)


def call(
    kernel: str,
    options: Sequence[int],
    results: Sequence[Any],
    args: Sequence[Any],
    aliases: dict[int, int] | None = None,
) -> Sequence[jax.Array]:
    """`results` are arrays or shapes, and `options` are the fields of the kernel's struct."""
    specs = [x if hasattr(x, "dtype") else jax.ShapeDtypeStruct(x, np.float32) for x in results]
    name = f"vibe_rl_{kernel}_{chosen()}"
    run = jax.ffi.ffi_call(name, specs, vmap_method="sequential", input_output_aliases=aliases)
    return run(*args, options=np.array(options, np.int64))


def differentiable(kernel: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, with the derivatives of `plain`, which computes the same in JAX."""
    function = jax.custom_jvp(kernel)
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function

"""The options with which XLA compiles a chunk of training."""

import functools

import jax

from vibe_rl.accel.single_thread import threads_are_chosen
from vibe_rl.accel.switch import tuned_for_cpu


def compiler_options(*, small: bool, replays: bool, fused: bool = False) -> dict[str, str] | None:
    """They do not depend on the thread or on the run's progress, so a resume gets the same."""
    if not tuned_for_cpu():  # An option given here would override the user's XLA_FLAGS.
        return None
    options = {}
    if small:
        # This schedule reuses buffers, which chains small kernels and keeps them on one thread.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
        if not threads_are_chosen():
            # Kernels that are split for threads may round differently. Without them, a run in a
            # worker's thread has the same bits as one on the single-thread device.
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if fused or (replays and not small):
        # The remaining sums are too short to repay the library's threads. It keeps the products.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    return options if options and _is_known(*options.items()) else None


@functools.cache
def _is_known(*options: tuple[str, str]) -> bool:
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA's options are not a stable interface.
        return False
    return True

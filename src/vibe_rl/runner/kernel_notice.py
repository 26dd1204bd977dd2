"""Says whether a run's networks take the fused CPU kernels, and if not, why."""

import logging

import jax

from vibe_rl.accel.kernels import library
from vibe_rl.accel.kernels.mlp import fusable
from vibe_rl.nn.mlp import MLP, dense_parameters
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")


def explain_kernels(policy: PyTree) -> None:
    """`policy` may hold only shapes."""
    parts = jax.tree.leaves(policy, is_leaf=lambda part: isinstance(part, MLP))
    if reason := library.obstacle():
        log.info("The networks run in plain JAX: %s.", reason)
    elif any(_is_fused(part) for part in parts if isinstance(part, MLP)):
        log.info("The networks run in fused %s kernels.", library.chosen())
    else:
        log.info("The networks run in plain JAX: only an MLP with tanh or relu is fused.")


def _is_fused(mlp: MLP) -> bool:
    parameters = dense_parameters(mlp)
    # A square of the first weight's rows and dtype stands in for a batch.
    batch = parameters and jax.ShapeDtypeStruct(parameters[0].shape[:1] * 2, parameters[0].dtype)
    return fusable(batch, parameters, mlp.activation)

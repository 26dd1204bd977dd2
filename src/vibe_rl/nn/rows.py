"""Data parallelism: on a training mesh, each device works on its own rows of a batch."""

import jax
from jax.sharding import PartitionSpec

from vibe_rl.types import PyTree

_AXES = ("batch", "fsdp")


def on_mesh() -> bool:
    """Whether the compiler will spread the code being traced over several devices."""
    return tuple(jax.sharding.get_abstract_mesh().auto_axes) == _AXES


def split_rows(x: jax.Array) -> jax.Array:
    """`x`, with the same values. The compiler carries the split to the work before and after."""
    if not on_mesh() or len(x) < jax.sharding.get_abstract_mesh().size:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(_AXES))


def unsplit(tree: PyTree) -> PyTree:
    """`tree`, whole on every device. No later split reaches back past it."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if on_mesh() else tree

"""Helpers for a training loop of your own on several devices."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.sharding import (
    checked_devices,
    data_sharding,
    nearest_multiples,
    one_of,
    replicate_sharding,
)
from vibe_rl.types import PyTree


def get_num_devices(requested: int | None = None) -> int:
    """The number of devices that JAX sees, or `requested` if there are that many."""
    return checked_devices(requested, "The number of devices")


def replicate(pytree: PyTree, n_devices: int | None = None) -> PyTree:
    """Give each array and number a leading axis of `n_devices` copies: by default, one a device."""
    count = _count(n_devices)
    return _each_array(lambda x: jnp.broadcast_to(x, (count, *np.shape(x))), pytree)


def unreplicate(pytree: PyTree) -> PyTree:
    """The first copy of what `replicate` gave."""
    return _each_array(lambda x: x[0], pytree)


def split_key_across_devices(rng: jax.Array, n_devices: int | None = None) -> jax.Array:
    """A different key for each device, along a leading axis."""
    return jax.random.split(rng, _count(n_devices))


def shard_pytree(pytree: PyTree, mesh: Mesh) -> PyTree:
    """Split the leading axis of each array over the mesh. A scalar has none, and is replicated."""
    for path, leaf in jax.tree.leaves_with_path(pytree):
        if eqx.is_array(leaf) and leaf.ndim and len(leaf) % mesh.size:
            sizes = one_of(nearest_multiples(len(leaf), mesh.size))
            raise UsageError(
                f"The array{jax.tree_util.keystr(path)} has {len(leaf)} rows, which {mesh.size} "
                f"devices cannot share evenly. Use {sizes}."
            )
    split, whole = data_sharding(mesh), replicate_sharding(mesh)
    return _each_array(lambda x: jax.device_put(x, split if np.ndim(x) else whole), pytree)


def replicate_on_mesh(pytree: PyTree, mesh: Mesh) -> PyTree:
    """Give every device of the mesh a whole copy. Shapes stay as they are."""
    return _each_array(lambda x: jax.device_put(x, replicate_sharding(mesh)), pytree)


def _count(n_devices: int | None) -> int:
    return jax.device_count() if n_devices is None else whole_number("n_devices", n_devices, 1)


def _each_array(function: Any, pytree: PyTree) -> PyTree:
    """An Equinox module may have functions for leaves, which stay as they are."""
    return jax.tree.map(lambda x: function(x) if eqx.is_array_like(x) else x, pytree)

"""The device mesh, and the rules that place data and parameters on it."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from vibe_rl.errors import UsageError
from vibe_rl.types import PyTree

__all__ = ["data_sharding", "fsdp_sharding", "make_mesh", "replicate_sharding"]

FSDP_AXIS = "fsdp"
DATA_AXES = ("batch", FSDP_AXIS)


def make_mesh(num_fsdp_devices: int = 1, *, num_devices: int | None = None) -> Mesh:
    """A mesh ("batch", "fsdp") of the first `num_devices` devices, or of all of them.

    Neighbours share parameters, so that this traffic stays within a machine where it can.
    """
    count = checked_devices(num_devices, "num_devices")
    check_fsdp(num_fsdp_devices, count, "num_fsdp_devices")
    grid = np.array(jax.devices()[:count]).reshape(-1, num_fsdp_devices)
    return Mesh(grid, DATA_AXES, axis_types=(AxisType.Auto,) * 2)


def data_sharding(mesh: Mesh) -> NamedSharding:
    """Splits the leading axis over every device."""
    return NamedSharding(mesh, PartitionSpec(DATA_AXES))


def replicate_sharding(mesh: Mesh) -> NamedSharding:
    """Gives every device a whole copy."""
    return NamedSharding(mesh, PartitionSpec())


def fsdp_sharding(pytree: PyTree, mesh: Mesh, min_size_mbytes: float = 4) -> PyTree:
    """A sharding for each array, or `jax.ShapeDtypeStruct`, in `pytree`.

    One of two or more dimensions and at least `min_size_mbytes` MiB is split over the fsdp axis,
    along its largest dimension that divides evenly. All else is replicated.
    """
    ways = mesh.shape[FSDP_AXIS]

    def place(leaf: Any) -> NamedSharding:
        shape = getattr(leaf, "shape", ())
        even = [(size, axis) for axis, size in enumerate(shape) if size % ways == 0]
        if ways == 1 or len(shape) < 2 or not even:
            return replicate_sharding(mesh)
        if math.prod(shape) * leaf.dtype.itemsize < min_size_mbytes * 2**20:
            return replicate_sharding(mesh)
        spec = [FSDP_AXIS if axis == max(even)[1] else None for axis in range(len(shape))]
        return NamedSharding(mesh, PartitionSpec(*spec))

    return jax.tree.map(place, pytree)


def on_mesh() -> bool:
    """Whether the compiler will spread the code being traced over several devices."""
    return tuple(jax.sharding.get_abstract_mesh().auto_axes) == DATA_AXES


def split_rows(x: jax.Array) -> jax.Array:
    """`x`, with the same values. The compiler carries the split to the work before and after."""
    if not on_mesh() or len(x) < jax.sharding.get_abstract_mesh().size:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(DATA_AXES))


def unsplit(tree: PyTree) -> PyTree:
    """`tree`, whole on every device. No later split reaches back past it."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if on_mesh() else tree


def checked_devices(wanted: int | None, name: str) -> int:
    """`wanted`, or with None the number that JAX sees. `name` is for the message."""
    available = jax.device_count()
    if wanted is None:
        return available
    if not _is_whole(wanted) or not 1 <= wanted <= available:
        kind, fix = jax.default_backend().upper(), f"1 to {available}" if available > 1 else "1"
        if kind == "CPU" and _is_whole(wanted) and wanted > available:
            fix += f", or simulate more with the variable JAX_NUM_CPU_DEVICES={wanted}"
        raise UsageError(
            f"{name} is {wanted!r}, but JAX sees {available} {kind} device(s). Use {fix}."
        )
    return int(wanted)


def check_fsdp(ways: int, devices: int, name: str) -> None:
    if not _is_whole(ways) or ways < 1 or devices % ways:
        raise UsageError(
            f"{name} is {ways!r}, which does not divide the {devices} device(s). "
            f"Use {one_of(divisors(devices, devices))}."
        )


def divisors(number: int, most: int) -> list[int]:
    return [count for count in range(1, most + 1) if number % count == 0]


def nearest_multiples(number: int, step: int) -> list[int]:
    below = number - number % step
    return [multiple for multiple in (below, below + step) if multiple]


def one_of(choices: Iterable[int]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)

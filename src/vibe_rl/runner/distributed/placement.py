"""Where a run's arrays live. It changes no shape, so any number of devices trains the same run.

Environments and replay are split over all devices, large parameters by the FSDP rule, and the
rest is replicated. On one device every method leaves its argument alone.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vibe_rl.algorithms.replay.base import is_replay
from vibe_rl.checkpoint.leaves import is_key
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.sharding import DATA_AXES, data_sharding, fsdp_sharding, replicate_sharding
from vibe_rl.types import PyTree, RunState, Transition

# Devices that start two programs in different orders wait for each other for ever.
_ONE_PROGRAM = threading.RLock()


class Placement:
    """Without a mesh, a run is on `device`, or else on JAX's default one."""

    def __init__(
        self,
        mesh: Mesh | None = None,
        group: ProcessGroup | None = None,
        device: jax.Device | None = None,
    ) -> None:
        self.mesh, self.group, self.device = mesh, group or ProcessGroup(), device
        self.devices = 1 if mesh is None else mesh.size
        self.identity: Hashable = "one device" if mesh is None else mesh

    def put(self, tree: PyTree) -> PyTree:
        """A program runs where such an argument is."""
        return jax.device_put(tree, self.device)

    def released(self, tree: PyTree) -> PyTree:
        """`tree` as a caller expects it: free to meet arrays of any device. This consumes it."""
        if self.device is None:
            return tree

        def move(leaf: jax.Array) -> jax.Array:
            moved = _like(jax.device_put(np.array(_plain(leaf))), leaf)
            leaf.delete()  # At once, so that replay is never held twice.
            return moved

        return jax.tree.map(move, tree)

    def shardings(self, state: RunState) -> RunState:
        """The sharding of each array or shape in `state`."""
        mesh = self.mesh
        assert mesh is not None
        split, whole = data_sharding(mesh), replicate_sharding(mesh)

        def rows(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda x: whole if x.shape[0] % mesh.size else split, tree)

        def place(part: Any) -> PyTree:
            if not is_replay(part):
                return fsdp_sharding(part, mesh)
            return jax.tree.map(
                lambda x: rows(x) if isinstance(x, Transition) else whole,
                part,
                is_leaf=lambda x: isinstance(x, Transition),
            )

        return RunState(jax.tree.map(place, state.agent, is_leaf=is_replay), rows(state.envs))

    def running(self, program: Callable[..., Any]) -> Callable[..., Any]:
        """A compiled `program`, traced for the mesh and run on it."""
        if (mesh := self.mesh) is None:
            return program

        def run(*args: Any) -> Any:
            with _ONE_PROGRAM, jax.set_mesh(mesh):
                return jax.block_until_ready(program(*args))

        return run

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.mesh is None else jax.set_mesh(self.mesh)

    # These three are for use inside a program.

    def held(self, state: RunState) -> RunState:
        """Keeps the compiler from choosing a placement of its own."""
        if self.mesh is None:
            return state
        return jax.lax.with_sharding_constraint(state, self.shardings(state))

    def own_rows(self, array: jax.Array) -> jax.Array:
        """Within `each_device`, this device's share of an array with a row for each environment."""
        if self.mesh is None:
            return array
        size = len(array) // self.devices
        return jax.lax.dynamic_slice_in_dim(array, jax.lax.axis_index(DATA_AXES) * size, size)

    def each_device(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], outputs: tuple[Any, ...]
    ) -> Callable[..., Any]:
        """`function`, run by each device on its own environments, with no word to the others.

        `inputs` and `outputs` give the axis of the environments, or None where there is none.
        """
        if self.mesh is None:
            return function

        def specs(axes: tuple[int | None, ...]) -> tuple[PartitionSpec, ...]:
            found = ([] if axis is None else [*[None] * axis, DATA_AXES] for axis in axes)
            return tuple(PartitionSpec(*spec) for spec in found)

        options = {"in_specs": specs(inputs), "out_specs": specs(outputs), "check_vma": False}
        return jax.shard_map(function, mesh=self.mesh, **options)  # type: ignore[call-overload]

    # All processes call these together.

    def local(self, tree: PyTree) -> PyTree:
        """The whole of `tree` on one device of this process. It may share `tree`'s memory."""
        if self.mesh is None:
            return tree
        if not all(leaf.is_fully_replicated for leaf in jax.tree.leaves(tree)):
            tree = self.running(_gathering(replicate_sharding(self.mesh)))(tree)
        return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)

    def gathered(self, state: RunState) -> RunState:
        """`state` in a form that process 0 can save."""
        if self.group.size == 1:
            return state
        self.group.barrier()  # A process that has failed would miss the programs below.
        found = jax.tree.map(self.group.gather, jax.tree.map(_plain, state))
        return jax.tree.map(_like, found, state) if self.group.is_primary else state

    def template(self, state: RunState) -> RunState:
        """What process 0 restores into, ahead of `scattered`."""
        if self.group.size == 1:
            return state
        return jax.tree.map(lambda x: _like(_blank(x), x), state)

    def scattered(self, restored: RunState, like: RunState) -> RunState:
        """Process 0's `restored` state, placed as `like` is."""
        if self.group.size == 1:
            return restored

        def send(own: Any, like: jax.Array) -> jax.Array:
            whole = self.group.broadcast(np.asarray(_plain(own)))
            placed = jax.make_array_from_callback(whole.shape, like.sharding, whole.__getitem__)
            return _like(placed, like)

        return jax.tree.map(send, restored, like)


@functools.lru_cache(maxsize=8)
def _gathering(sharding: NamedSharding) -> Callable[..., Any]:
    return jax.jit(lambda tree: tree, out_shardings=sharding)


def _plain(leaf: Any) -> Any:
    """An environment may keep typed keys in its state, which NumPy cannot hold."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _like(plain: Any, leaf: Any) -> Any:
    if not is_key(leaf):
        return plain
    return jax.random.wrap_key_data(plain, impl=jax.random.key_impl(leaf))


def _blank(leaf: jax.Array) -> np.ndarray:
    shape = jax.eval_shape(_plain, jax.ShapeDtypeStruct(leaf.shape, leaf.dtype))
    return np.broadcast_to(np.zeros((), shape.dtype), shape.shape)

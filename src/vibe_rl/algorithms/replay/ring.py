"""A ring buffer of transitions that lives on the device."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.base import take_rows
from vibe_rl.sharding import on_mesh
from vibe_rl.types import PyTree


class Replay(NamedTuple):
    """XLA writes the buffer in place as long as it is donated and never passes through a `cond`."""

    data: PyTree  # Every leaf is [capacity, ...].
    position: jax.Array  # Where the next item goes.
    size: jax.Array

    @classmethod
    def create(cls, item: PyTree, capacity: int) -> Self:
        """An empty buffer for items with the shapes and dtypes of `item`."""
        data = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), item)
        return cls(data, jnp.int32(0), jnp.int32(0))

    def add(self, batch: PyTree) -> "Replay":
        """Store a batch [B, ...] of at most `capacity` items over the oldest ones."""
        capacity, count = (len(jax.tree.leaves(tree)[0]) for tree in (self.data, batch))

        def write(store: jax.Array, new: jax.Array) -> jax.Array:
            # If no batch wraps round, it is one block copy. But that would gather a split buffer.
            if capacity % count == 0 and not on_mesh():
                return jax.lax.dynamic_update_slice_in_dim(store, new, self.position, 0)
            rows = (self.position + jnp.arange(count)) % capacity
            return store.at[rows].set(new, unique_indices=True, mode="promise_in_bounds")

        data = jax.tree.map(write, self.data, batch)
        size = jnp.minimum(self.size + count, capacity)
        return Replay(data, (self.position + count) % capacity, size)

    def sample(self, key: jax.Array, count: int) -> PyTree:
        """`count` items, drawn uniformly with replacement."""
        rows = jax.random.randint(key, (count,), 0, self.size)
        return take_rows(self.data, rows)

    def sample_sequences(
        self, key: jax.Array, count: int, length: int, stride: int
    ) -> tuple[PyTree, jax.Array]:
        """Items [length, count] that lie `stride` apart, and which of them are written yet."""
        capacity = len(jax.tree.leaves(self.data)[0])
        first = jax.random.randint(key, (1, count), 0, self.size)
        offsets = stride * jnp.arange(length)[:, None]
        rows = (first + offsets) % capacity
        items = take_rows(self.data, rows)
        return items, offsets <= (self.position - 1 - first) % capacity

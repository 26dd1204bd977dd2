"""The state that the built-in environments share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class State(NamedTuple):
    """All variables sit in one vector, so that a reset is one selection and not one for each."""

    vector: jax.Array
    time: jax.Array
    """Steps taken in this episode, as an int32 scalar."""

    @classmethod
    def start(cls, vector: jax.Array) -> "State":
        """The state at the start of an episode."""
        return cls(vector, jnp.zeros((), jnp.int32))

    def advance(self, vector: jax.Array) -> "State":
        """The state one step later."""
        return State(vector.astype(self.vector.dtype), self.time + 1)

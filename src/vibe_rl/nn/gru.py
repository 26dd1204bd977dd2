"""A gated recurrent unit (Cho et al. 2014) whose memory is zero when an episode starts."""

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.accel.matmul import matmul
from vibe_rl.nn.mlp import Dense

# The update gate starts at about 0.88, so a cue outlasts several steps before any learning.
_KEEP_BIAS = 2.0


class GRU(eqx.Module):
    """A gated recurrent unit."""

    input: Dense  # To the reset gate, the update gate and the candidate, side by side.
    recurrent: jax.Array  # [H, 3 H]

    def __call__(self, x: jax.Array, memory: jax.Array) -> jax.Array:
        """The memory [B, H] after inputs [B, D]."""
        return self._advance(self.input(x), memory)

    def unroll(self, x: jax.Array, memory: jax.Array, ended: jax.Array) -> jax.Array:
        """The memory after each of the steps [L * B, D]. It is wiped where `ended` [L, B]."""

        def step(memory: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
            memory = self._advance(row[0], memory)
            return jnp.where(row[1][:, None], 0.0, memory), memory

        drives = self.input(x).reshape(*ended.shape, -1)
        return jax.lax.scan(step, memory, (drives, ended))[1].reshape(len(x), -1)  # type: ignore[arg-type]

    def _advance(self, drive: jax.Array, memory: jax.Array) -> jax.Array:
        reset, keep, new = jnp.split(drive, 3, axis=1)
        old_reset, old_keep, old = jnp.split(matmul(memory, self.recurrent), 3, axis=1)
        candidate = jnp.tanh(new + jax.nn.sigmoid(reset + old_reset) * old)
        return candidate + jax.nn.sigmoid(keep + old_keep) * (memory - candidate)


def make_gru(inputs: int, size: int, *, key: jax.Array) -> GRU:
    """A GRU whose memory holds `size` numbers."""
    weights = jax.random.normal(key, (inputs + size, 3 * size), jnp.float32)
    bias = jnp.zeros(3 * size, jnp.float32).at[size : 2 * size].set(_KEEP_BIAS)
    return GRU(Dense(weights[:inputs] * inputs**-0.5, bias), weights[inputs:] * size**-0.5)

"""Long short-term memory (Hochreiter and Schmidhuber 1997) for an actor and a critic."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.nn.mlp import Dense, uniform_dense

CriticMemory = Literal["own", "shared", "absent"]


class LSTM(eqx.Module):
    """Layers of width H. A memory [B, 2 * layers * H] holds their outputs, then their cells."""

    # Each gives the input gate, the forget gate, the candidate and the output gate, side by side.
    inputs: tuple[Dense, ...]
    recurrents: tuple[Dense, ...]

    def __call__(
        self, x: jax.Array, memory: jax.Array, ended: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """The last layer's output and the memory, after each row of `x`.

        With `ended` [L, B], the rows are sequences [L * B], whose memory is wiped where they end.
        """
        parts, count = jnp.split(memory, 2 * len(self.inputs), axis=1), len(self.inputs)
        for index, (layer, recurrent) in enumerate(zip(self.inputs, self.recurrents, strict=True)):
            state, drive = (parts[index], parts[count + index]), layer(x)
            after = (
                _advance(recurrent, drive, state)
                if ended is None
                else _unroll(recurrent, drive, state, ended)
            )
            x, parts[count + index] = after
            parts[index] = x
        return x, jnp.concatenate(parts, axis=1)


State = tuple[jax.Array, jax.Array]  # A layer's output and its cell.


def _advance(recurrent: Dense, drive: jax.Array, state: State) -> State:
    let_in, keep, new, let_out = jnp.split(drive + recurrent(state[0]), 4, axis=1)
    cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(let_in) * jnp.tanh(new)
    return jax.nn.sigmoid(let_out) * jnp.tanh(cell), cell


def _unroll(recurrent: Dense, drives: jax.Array, state: State, ended: jax.Array) -> State:
    def step(state: State, row: State) -> tuple[State, State]:
        state = _advance(recurrent, row[0], state)
        return jax.tree.map(lambda x: jnp.where(row[1][:, None], 0.0, x), state), state

    states = jax.lax.scan(step, state, (drives.reshape(*ended.shape, -1), ended))[1]
    return jax.tree.map(lambda x: x.reshape(len(drives), -1), states)


class ActorCriticLSTM(eqx.Module):
    """What stands in front of the actor and of the critic. The actor's memory comes first."""

    actor: LSTM
    critic: LSTM | Dense | None
    """With None, the critic reads the actor's LSTM, and does not train it."""

    def __call__(
        self, x: jax.Array, memory: jax.Array, ended: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The actor's features, the critic's, and the next memory."""
        if isinstance(self.critic, LSTM):
            halves = zip((self.actor, self.critic), jnp.split(memory, 2, axis=1), strict=True)
            features, memories = zip(*(lstm(x, own, ended) for lstm, own in halves), strict=True)
            return features[0], features[1], jnp.concatenate(memories, axis=1)
        own, memory = self.actor(x, memory, ended)
        return own, jax.lax.stop_gradient(own) if self.critic is None else self.critic(x), memory


def make_lstms(
    inputs: int, size: int, layers: int, critic: CriticMemory, *, key: jax.Array
) -> ActorCriticLSTM:
    """With PyTorch's first weights."""

    def lstm(key: jax.Array) -> LSTM:
        widths = [inputs, *[size] * (2 * layers - 1)]
        keys = jax.random.split(key, len(widths))
        pairs = zip(widths, keys, strict=True)
        found = tuple(uniform_dense(n, 4 * size, key=own, limit=size**-0.5) for n, own in pairs)
        return LSTM(found[:layers], found[layers:])

    first, second = jax.random.split(key)
    if critic == "absent":
        return ActorCriticLSTM(lstm(first), uniform_dense(inputs, size, key=second))
    return ActorCriticLSTM(lstm(first), lstm(second) if critic == "own" else None)

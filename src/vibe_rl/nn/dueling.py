"""A dueling head (Wang et al. 2016): Q(s, a) = V(s) + A(s, a) - mean A(s, .)."""

from collections.abc import Sequence

import equinox as eqx
import jax

from vibe_rl.nn.mlp import MLP, Activation, uniform_mlp


class Dueling(eqx.Module):
    """Maps [B, inputs] to [B, actions * atoms], as a value plus centred advantages."""

    trunk: MLP
    value: MLP  # To [B, atoms]
    advantage: MLP  # To [B, actions * atoms]

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.trunk(x)
        value = self.value(x)[:, None]
        advantage = self.advantage(x).reshape(len(x), -1, value.shape[2])
        return (value + advantage - advantage.mean(axis=1, keepdims=True)).reshape(len(x), -1)


def make_dueling(
    sizes: Sequence[int], outputs: int, atoms: int, activation: Activation, *, key: jax.Array
) -> Dueling:
    """`sizes` are the inputs and the hidden layers. Each stream has its own last hidden layer."""
    keys = jax.random.split(key, 3)
    trunk = MLP(uniform_mlp(sizes[:-1], activation, key=keys[0]).layers, activation, True)
    value = uniform_mlp([*sizes[-2:], atoms], activation, key=keys[1])
    return Dueling(trunk, value, uniform_mlp([*sizes[-2:], outputs], activation, key=keys[2]))

"""The network of PPO and A2C."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vibe_rl.nn.candidates import Candidates, CandidateScorer, CandidateSummary
from vibe_rl.nn.gru import GRU
from vibe_rl.nn.lstm import ActorCriticLSTM
from vibe_rl.nn.mlp import Activation, orthogonal_mlp
from vibe_rl.types import PyTree


class ActorCritic(NamedTuple):
    """Inputs pass through `encoder`, `core` and `backbone`, where they exist, to the two heads."""

    backbone: PyTree
    """Hidden layers that the heads share, or None."""
    actor: PyTree
    """Gives logits, or the means of Box actions."""
    critic: PyTree
    """Gives values [B, 1]."""
    log_std: jax.Array | None = None
    """The log deviation of each entry of a Box action."""
    encoder: PyTree = None
    """Turns images, or whatever an encoder of your own reads, into a vector."""
    core: GRU | ActorCriticLSTM | None = None
    """The memory of a recurrent agent."""
    auxiliary: PyTree = None
    """Further layers of your own, which are trained and saved. Only your loss calls them."""

    def __call__(
        self, inputs: Any, memory: Any = None, ended: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """The actor's output, the value and the next memory. XLA drops what a caller ignores."""
        x, for_critic, memory = self._both_features(inputs, memory, ended)
        return self.actor(x), self.critic(for_critic)[:, 0], memory

    def features(
        self, inputs: Any, memory: Any = None, ended: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array | None]:
        """What the actor reads, as does the critic unless there is an LSTM, and the next memory.

        With `ended` [L, B], the inputs are sequences [L * B, ...] that start from `memory`.
        """
        return self._both_features(inputs, memory, ended)[::2]

    def _both_features(self, inputs: Any, memory: Any, ended: jax.Array | None) -> Any:
        x = inputs if self.encoder is None else self.encoder(inputs)
        if isinstance(self.core, ActorCriticLSTM):
            *both, memory = self.core(x, memory, ended)
            return *(both if self.backbone is None else map(self.backbone, both)), memory
        if self.core is not None:
            memory = self.core(x, memory) if ended is None else self.core.unroll(x, memory, ended)
            x = jnp.concatenate([x, memory], axis=1)  # A skip connection around the GRU.
        x = x if self.backbone is None else self.backbone(x)
        return x, x, memory


def make_actor_critic(
    sizes: Sequence[int],
    outputs: int,
    activation: Activation,
    *,
    shared: bool,
    key: jax.Array,
    critic_sizes: Sequence[int] | None = None,
    candidates: Candidates | None = None,
) -> ActorCritic:
    """Orthogonal MLPs. `sizes` are the inputs and the hidden layers, which may be `shared`.

    If they are not, the critic may have other hidden layers, `critic_sizes`. With `candidates`,
    the actor scores each row of the inputs, and the critic reads a summary of them.
    """
    keys, backbone = jax.random.split(key, 3), None
    if candidates is not None:
        row, context = candidates.row_size, candidates.context_size
        hidden = sizes[1:] if critic_sizes is None else critic_sizes
        score = orthogonal_mlp(
            [row + context, *sizes[1:], 1], activation, output_gain=0.01, key=keys[1]
        )
        value = orthogonal_mlp(
            [2 * row + context, *hidden, 1], activation, output_gain=1.0, key=keys[2]
        )
        return ActorCritic(
            None, CandidateScorer(score, candidates), CandidateSummary(value, candidates)
        )
    if shared:
        backbone = orthogonal_mlp(sizes, activation, output_gain=None, key=keys[0])
        sizes = sizes[-1:]
    # The small gain starts the policy close to uniform (Andrychowicz et al. 2021).
    actor = orthogonal_mlp([*sizes, outputs], activation, output_gain=0.01, key=keys[1])
    sizes = sizes if shared or critic_sizes is None else [sizes[0], *critic_sizes]
    critic = orthogonal_mlp([*sizes, 1], activation, output_gain=1.0, key=keys[2])
    return ActorCritic(backbone, actor, critic)

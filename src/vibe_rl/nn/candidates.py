"""Networks for an observation that has one row of features for each action."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.types import PyTree

Span = tuple[int, int]  # From one column of the inputs up to another.


class Candidates(NamedTuple):
    """Where in the inputs [B, D] the candidates' rows are, and the context that they share."""

    actions: int
    tables: tuple[Span, ...]  # Each holds the rows of all actions, one after another.
    context: tuple[Span, ...]

    @property
    def row_size(self) -> int:
        return _width(self.tables) // self.actions

    @property
    def context_size(self) -> int:
        return _width(self.context)

    def split(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The rows [B, actions, row_size], and the context [B, context_size]."""
        rows = [x[:, start:end].reshape(len(x), self.actions, -1) for start, end in self.tables]
        context = [x[:, start:end] for start, end in self.context or [(0, 0)]]
        return jnp.concatenate(rows, axis=2), jnp.concatenate(context, axis=1)

    def tied(self, moments: RunningMoments) -> RunningMoments:
        """The statistics of all rows together, for each row, so that equal rows stay equal."""
        mean, var = moments.mean, moments.var
        for start, end in self.tables:
            means, variances = (x[start:end].reshape(self.actions, -1) for x in moments[:2])
            mean = mean.at[start:end].set(jnp.tile(means.mean(axis=0), self.actions))
            pooled = variances.mean(axis=0) + means.var(axis=0)
            var = var.at[start:end].set(jnp.tile(pooled, self.actions))
        return moments._replace(mean=mean, var=var)


class CandidateScorer(eqx.Module):
    """Gives each row, with the context, to one `network`. Its outputs come action by action."""

    network: PyTree
    candidates: Candidates = eqx.field(static=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        rows, context = self.candidates.split(x)
        shared = jnp.broadcast_to(context[:, None], (*rows.shape[:2], context.shape[1]))
        both = jnp.concatenate([rows, shared], axis=2)
        return self.network(both.reshape(-1, both.shape[2])).reshape(len(x), -1)


class CandidateSummary(eqx.Module):
    """Gives `network` the rows' mean, their maximum and the context, so no order matters."""

    network: PyTree
    candidates: Candidates = eqx.field(static=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        rows, context = self.candidates.split(x)
        return self.network(jnp.concatenate([rows.mean(axis=1), rows.max(axis=1), context], axis=1))


def _width(spans: Sequence[Span]) -> int:
    return sum(end - start for start, end in spans)

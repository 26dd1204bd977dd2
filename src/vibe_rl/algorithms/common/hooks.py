"""Holds what a subclass's methods build to their contracts, so that a slip is never silent."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.types import PyTree

# The settings that only `make_network`, `make_optimizer` and their kin read.
_BUILDING = (
    *("hidden_sizes", "activation", "dueling", "shared_backbone"),
    *("critic_sizes", "score_candidates", "optimizer", "weight_decay", "max_grad_norm"),
    *("optimizer_eps", "optimizer_momentum", "optimizer_beta2"),
)


def checked_network(network: PyTree, source: str, inputs: int, outputs: int) -> PyTree:
    """`network`, if it maps [B, inputs] to [B, outputs]. `source` says what made it."""
    contract = f"{source} must map a batch [B, {inputs}] to [B, {outputs}]"
    rows = jax.ShapeDtypeStruct((inputs + outputs, inputs), jnp.float32)  # B is like no other size.
    try:
        found = eqx.filter_eval_shape(lambda network, x: network(x), network, rows)
    except (TypeError, ValueError) as error:
        error.add_note(f"{contract}. Wrap a layer that takes one sample in vibe_rl.nn.Batched.")
        raise
    if (shape := getattr(found, "shape", None)) != (len(rows), outputs):
        raise UsageError(f"{contract}, but for B = {len(rows)} it gives {shape or found!s:.60}.")
    return network


def unread_settings(agent: Agent) -> list[str]:
    """The settings of networks and optimisers that are set, but that the agent's `init` ignores."""
    config, read = agent.config, set()

    class Watched(type(config)):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

    watched = type(agent)(Watched(**vars(config)), agent.task)
    read.clear()
    jax.eval_shape(lambda key: watched.init(key), jax.ShapeDtypeStruct((2,), jnp.uint32))
    unread = (name for name in _BUILDING if name in vars(config) and name not in read)
    return [name for name in unread if getattr(config, name) != getattr(type(config), name)]

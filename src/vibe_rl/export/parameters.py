"""The parameters of a policy's distribution, as a stochastic export gives them."""

from typing import Any

import jax
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import (
    Categorical,
    Gaussian,
    Hybrid,
    MultiCategorical,
    SquashedGaussian,
)
from vibe_rl.types import PyTree

_KINDS = {
    Categorical: "categorical",
    MultiCategorical: "categorical",
    Gaussian: "gaussian",
    SquashedGaussian: "squashed_gaussian",
    Hybrid: "hybrid",
}
_NAMES = {None: (), "categorical": ("logits",), "hybrid": ("logits", "mean", "log_std")}


def distribution_kind(agent: Agent, weights: PyTree) -> str:
    """The distribution's name in an export. A policy that has none is refused."""
    found, one = [], agent.task.observation_spec
    jax.eval_shape(
        lambda *args: found.append(agent.policy_outputs(*args)),
        weights,
        agent.blank_memory(1),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), one),
    )
    if (kind := type(found[0].distribution)) not in _KINDS:
        raise UsageError(
            f"A stochastic export needs one of the distributions of vibe_rl.nn, but the method "
            f"policy_outputs of {type(agent).__name__} gives none. Export the greedy policy."
        )
    return _KINDS[kind]


def parameter_names(kind: str | None) -> tuple[str, ...]:
    return _NAMES.get(kind, ("mean", "log_std"))


def parameters(agent: Agent, weights: PyTree, memory: Any, obs: PyTree) -> list[jax.Array]:
    """In the order of `parameter_names`. A Gaussian's are in the action space's own units."""
    return _parameters_of(agent.policy_outputs(weights, memory, obs).distribution, agent)


def _parameters_of(distribution: Any, agent: Agent) -> list[jax.Array]:
    if isinstance(distribution, Hybrid):
        return [x for part in distribution for x in _parameters_of(part, agent)]
    if isinstance(distribution, Categorical | MultiCategorical):
        return [distribution.logits]
    decoder = agent.action_decoder
    mean, log_std = (x.reshape(-1, *decoder.radius.shape[1:]) for x in distribution)
    if isinstance(distribution, SquashedGaussian):
        return [mean, log_std]
    radius = np.maximum(decoder.radius, 1e-30).astype(np.float32)  # An entry may be a constant.
    return [mean * radius + decoder.centre.astype(np.float32), log_std + np.log(radius)]

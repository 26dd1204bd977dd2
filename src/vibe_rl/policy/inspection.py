"""What a policy tells of a batch beyond its actions. What it lacks is refused while tracing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import FORBIDDEN, SquashedGaussian
from vibe_rl.spaces.masks import choices
from vibe_rl.spaces.nested_actions import amount_size
from vibe_rl.types import PolicyOutputs, PyTree


def probabilities(agent: Agent, weights: PyTree, memory: Any, obs: PyTree) -> jax.Array:
    return outputs_with("probabilities", agent, weights, memory, obs).distribution.probabilities()


def log_prob(agent: Agent, weights: PyTree, memory: Any, obs: PyTree, action: Any) -> jax.Array:
    """`action` is on the agent's scale."""
    distribution = outputs_with("log_prob", agent, weights, memory, obs).distribution
    found, space = distribution.log_prob(action), agent.task.action_space
    if choices(space):
        found = jnp.where(found < FORBIDDEN / 2, -jnp.inf, found)
    if not amount_size(space):
        return found
    if isinstance(distribution, SquashedGaussian):
        found = jnp.where((jnp.abs(action) > 1.0 + 1e-5).any(axis=1), -jnp.inf, found)
    radius = agent.action_decoder.radius
    return found - np.log(radius[radius > 0]).sum()  # The change of variables to the space's units.


def value(agent: Agent, weights: PyTree, memory: Any, obs: PyTree) -> Any:
    return outputs_with("value", agent, weights, memory, obs).value


def q_values(agent: Agent, weights: PyTree, memory: Any, obs: PyTree) -> Any:
    found: Any = outputs_with("q_values", agent, weights, memory, obs).q_values
    mask = agent.acting_mask(weights, obs)
    return found if mask is None else jnp.where(mask, found, -jnp.inf)


def outputs_with(
    method: str, agent: Agent, weights: PyTree, memory: Any, obs: PyTree
) -> PolicyOutputs:
    """The agent's outputs, if they have what the `Policy` method of that name needs."""
    outputs = agent.policy_outputs(weights, memory, obs)
    has = {
        "probabilities": hasattr(outputs.distribution, "probabilities"),
        "log_prob": outputs.distribution is not None,
        "value": outputs.value is not None,
        "q_values": outputs.q_values is not None,
    }
    if has[method]:
        return outputs
    name, offered = type(agent).__name__, [name for name in has if has[name]]
    if not offered:
        why = f"To offer more, give {name} the method policy_outputs."
    elif method == "probabilities":
        why = "Its actions are continuous, so they have only a density."
    elif outputs.value is None and method != "log_prob":
        why = "A policy holds only what acting needs: any critics stay in the run's checkpoints."
    else:
        why = ""
    raise UsageError(
        f"This {name} policy has no {method}. It has greedy and sampled actions"
        f"{''.join(f', {other}' for other in offered)}. {why}".strip()
    )

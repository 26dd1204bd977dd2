"""Carries an actor between the two values of `rescale_actions`, so that it acts as before."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.errors import UsageError
from vibe_rl.nn.mlp import MLP
from vibe_rl.spaces.masks import choices
from vibe_rl.spaces.nested_actions import amount_size, decoder_for
from vibe_rl.types import AgentState

_NETWORK = "policy.network"


def in_own_units(
    agent: Agent, shapes: AgentState, arrays: dict[str, np.ndarray], settings: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """`arrays` of a state, which were trained under the algorithm's `settings`, for `agent`."""
    space, log_std = agent.task.action_space, f"{_NETWORK}.log_std"
    if not (isinstance(agent, ActorCriticAgent) and amount_size(space)):
        return arrays
    rescaled = bool(settings.get("rescale_actions", True))
    theirs, ours = decoder_for(space, rescale=rescaled), agent.action_decoder
    free = (theirs.radius > 0) & (ours.radius > 0)  # Any other entry is a constant.
    radius = np.where(free, ours.radius, 1)
    scale = np.where(free, theirs.radius / radius, 1).ravel()
    shift = np.where(free, (theirs.centre - ours.centre) / radius, 0).ravel()
    if (scale == 1).all() and not shift.any():
        return arrays
    actor = shapes.policy.network.actor
    if type(actor) is not MLP or actor.activate_output:
        raise UsageError(
            "The first weights give actions in other units than this run, and only a plain MLP "
            f"can be converted. Set --algo.rescale_actions {str(rescaled).lower()}."
        )
    last = f"{_NETWORK}.actor.layers.{len(actor.layers) - 1}"
    logits = sum(choices(space)), 0  # Any come first, and stay as they are.
    factor = np.pad(scale, logits, constant_values=1)
    converted = {
        f"{last}.weight": arrays[f"{last}.weight"] * factor,
        f"{last}.bias": arrays[f"{last}.bias"] * factor + np.pad(shift, logits),
        log_std: arrays[log_std] + np.log(scale),
    }
    return arrays | {name: x.astype(np.float32) for name, x in converted.items()}

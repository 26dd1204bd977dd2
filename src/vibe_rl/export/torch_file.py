"""An MLP policy as a PyTorch state dict, whose layers load into a `torch.nn.Sequential`."""

import io
import logging
import math
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatten

from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.algorithms.common.continuous import ContinuousAgent
from vibe_rl.algorithms.common.soft import LOG_STD_RANGE, SoftAgent
from vibe_rl.algorithms.dqn import DQN
from vibe_rl.algorithms.pqn import PQN
from vibe_rl.errors import UsageError
from vibe_rl.export.inputs import Inputs
from vibe_rl.export.parameters import distribution_kind
from vibe_rl.export.trial import Batch, check_export
from vibe_rl.extras import require
from vibe_rl.nn.actor_critic import ActorCritic
from vibe_rl.nn.dueling import Dueling
from vibe_rl.nn.mlp import MLP, TORCH_ACTIVATIONS
from vibe_rl.nn.norms import without_renorm
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.spaces.features import flat_size, pixel_max
from vibe_rl.spaces.layout import is_nested, unpacked
from vibe_rl.spaces.masks import choices, never_empty

log = logging.getLogger("vibe_rl")

State = dict[str, np.ndarray]

FORMAT_VERSION = 1
_FUNCTIONS: dict[str, Any] = {
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "SiLU": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
}
_ADVICE = "Use the format onnx, which takes any policy."


def torch_file(policy: Policy, stochastic: bool = False) -> bytes:
    state = state_dict(policy)  # First, so that nobody installs torch only to be refused.
    state |= _sampling(policy) if stochastic else {}
    require("torch", "Export to PyTorch")
    import torch

    file = io.BytesIO()
    torch.save({name: torch.from_numpy(np.array(x, order="C")) for name, x in state.items()}, file)
    return file.getvalue()


def state_dict(policy: Policy) -> State:
    agent: Any = parts_of(policy).agent
    if is_nested(policy.action_space):
        raise UsageError(f"The format torch takes no Dict or Tuple actions. {_ADVICE}")
    if obstacle := _obstacle(agent, parts_of(policy).weights):
        raise UsageError(f"The format torch is for MLPs, but this policy {obstacle}. {_ADVICE}")
    weights = jax.tree.map(np.asarray, parts_of(policy).weights)
    state: State = {
        "format_version": np.array(FORMAT_VERSION, np.int64),
        "activation": np.frombuffer(TORCH_ACTIVATIONS[agent.config.activation].encode(), np.uint8),
        **_observation(agent, weights.normalizer),
        **_action(agent),
    }
    for number, (weight, bias) in enumerate(_layers(agent, weights.network)):
        # The odd places of the Sequential hold the activations.
        state |= {f"layers.{2 * number}.weight": weight.T, f"layers.{2 * number}.bias": bias}
    inputs = Inputs(agent)
    check_export(policy, inputs, lambda batch: [_act(state, policy, inputs, batch)], _ADVICE)
    if agent.task.masked:
        log.warning(
            "This policy was trained with action masks, which a PyTorch file cannot apply. Set the "
            "forbidden outputs to -inf before you choose: training never lowered them."
        )
    return state


def _obstacle(agent: Any, weights: Any) -> str | None:
    if not isinstance(agent, ActorCriticAgent | DQN | PQN | ContinuousAgent):
        return "is a table, or of an algorithm of your own"
    if agent.task.encoder is not None:
        return "has an encoder of your own"
    if any(agent.channels.is_image):
        return "has a CNN"
    if agent.memory_size:
        return "has memory"
    usual = (
        isinstance(x, MLP) and x.activation == agent.config.activation
        for x in _chain(weights.network)
    )
    return None if all(usual) else "has other layers, such as layer norm, gSDE or your own"


def _chain(network: Any) -> list[Any]:
    """The networks, in turn, that lead to the action."""
    if isinstance(network, ActorCritic):
        return [part for part in (network.backbone, network.actor) if part is not None]
    # A dueling head's value stream adds the same to every action.
    if isinstance(network, Dueling):
        return [network.trunk, network.advantage]
    return [without_renorm(network)]


def _sampling(policy: Policy) -> State:
    """What sampling needs beyond the layers. Those of PPO and A2C already give any logits."""
    agent, weights, _ = parts_of(policy)
    distribution_kind(agent, weights)
    weights = jax.tree.map(np.asarray, weights)
    if isinstance(agent, DQN):
        return {"epsilon": weights.epsilon}
    if isinstance(agent, SoftAgent):
        last = _chain(weights.network)[-1].layers[-1]
        weight, bias = (np.split(x, 2, axis=-1)[1] for x in (last.weight, last.bias))
        limits = np.array(LOG_STD_RANGE, np.float32)
        return {"log_std.weight": weight.T, "log_std.bias": bias, "log_std_range": limits}
    return {} if weights.network.log_std is None else {"log_std": weights.network.log_std}


def _layers(agent: Any, network: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """One chain of (weight, bias) that ends in what the greedy action needs, and no more."""
    *hidden, last = ((x.weight, x.bias) for mlp in _chain(network) for x in mlp.layers)
    if isinstance(agent, DQN):  # The mean of the quantiles is linear, so it joins the layer.
        weight, bias = (x.reshape(*x.shape[:-1], -1, agent.atoms).mean(axis=-1) for x in last)
    elif isinstance(agent, SoftAgent):  # The other half is the deviation.
        weight, bias = (np.split(x, 2, axis=-1)[0] for x in last)
    else:
        weight, bias = last
    return [*hidden, (weight, bias)]


def _observation(agent: Any, normalizer: Any) -> State:
    """One shift, scale and limit for each entry, which also cover the division of bytes."""
    spaces = [part.space for part in agent.task.layout.parts]
    top = np.repeat([pixel_max(space) for space in spaces], [flat_size(space) for space in spaces])
    mean, scale, limit = np.zeros_like(top), 1 / top, np.full_like(top, np.inf)
    if normalizer is not None:
        chosen = agent.channels.continuous
        mean = np.where(chosen, normalizer.mean * top, mean)
        scale = np.where(chosen, (normalizer.var + agent.config.normalize_eps) ** -0.5 / top, scale)
        limit = np.where(chosen, agent.config.clip_obs, limit)
    found = {"obs_mean": mean, "obs_scale": scale, "obs_limit": limit}
    return {name: x.astype(np.float32) for name, x in found.items()}


def _action(agent: Any) -> State:
    space = agent.task.action_space
    if not isinstance(space, Box):
        start = space.start if isinstance(space, Discrete | MultiDiscrete) else 0
        return {
            "action_counts": np.array(choices(space), np.int64),
            "action_start": np.full(space.shape, start, np.int64),
        }
    decoder = agent.action_decoder
    exact = np.float32 if space.dtype == np.float32 else np.float64
    found = {
        "action_scale": decoder.radius[0],
        "action_offset": decoder.centre[0],
        "action_low": space.low,
        "action_high": space.high,
    }
    return {name: np.asarray(x, exact) for name, x in found.items()} | {
        "action_tanh": np.array(isinstance(agent, ContinuousAgent)),
        "action_round": np.array(space.dtype.kind != "f"),
    }


def _act(state: State, policy: Policy, inputs: Inputs, batch: Batch) -> np.ndarray:
    """The actions that the tensors give, when they are used as the manual says."""
    columns = [[flatten(x.space, row) for row in batch[x.name]] for x in inputs.seen]
    x = np.concatenate([np.array(column, np.float32) for column in columns], axis=1)
    x = ((x - state["obs_mean"]) * state["obs_scale"]).clip(-state["obs_limit"], state["obs_limit"])
    activate = _FUNCTIONS[state["activation"].tobytes().decode()]
    for place in range(0, sum(name.startswith("layers.") for name in state), 2):
        x = activate(x) if place else x
        x = x @ state[f"layers.{place}.weight"].T + state[f"layers.{place}.bias"]

    space = policy.action_space
    if isinstance(space, Box):
        x = (np.tanh(x) if state["action_tanh"] else x).reshape(-1, *space.shape)
        x = x * state["action_scale"] + state["action_offset"]
        x = x.round() if state["action_round"] else x
        return x.clip(state["action_low"], state["action_high"]).astype(space.dtype)
    if inputs.masks:
        arguments = inputs.for_policy(batch)
        packed, _ = checked_batch(
            parts_of(policy).agent.task, arguments["obs"], arguments.get("action_mask"), np
        )
        x = np.where(never_empty(unpacked(packed).mask, space, np), x, -np.inf)
    entries = np.split(x, state["action_counts"].cumsum()[:-1], axis=1)
    chosen = np.stack([entry.argmax(axis=1) for entry in entries], axis=1)
    return (chosen.reshape(-1, *space.shape) + state["action_start"]).astype(space.dtype)

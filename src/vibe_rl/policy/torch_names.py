"""An agent's weights as the state dict of Stable-Baselines3's policy for it, and back."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.algorithms.common.continuous import ContinuousAgent
from vibe_rl.algorithms.common.soft import SoftAgent
from vibe_rl.algorithms.dqn import DQN
from vibe_rl.algorithms.qrdqn import QRDQN
from vibe_rl.errors import UsageError
from vibe_rl.nn.lstm import LSTM, ActorCriticLSTM
from vibe_rl.nn.mlp import Dense
from vibe_rl.nn.norms import BatchRenorm
from vibe_rl.policy.torch_layers import Arrays, Inputs, Linear, Link, Same
from vibe_rl.spaces.features import flat_size, pixel_max
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState, PyTree

_POLICY, _TRAINING = "policy.network", "learner.training"
_RENORM = {"scale": "scale", "bias": "bias", "mean.value": "ra_mean", "var.value": "ra_var"}
_RENORM["steps.value"] = "steps"


def to_state_dict(agent: Any, state: AgentState) -> Arrays:
    arrays = by_name(state)
    found = (link.to_torch(arrays) for link in _Names(agent, state).links())
    return {name: np.array(x) for part in found for name, x in part.items()}


def from_state_dict(
    agent: Any, state: AgentState, tensors: Mapping[str, Any], *, strict: bool = True
) -> Arrays:
    """The arrays of `state` that `tensors` give. If `strict`, it may hold only their shapes."""
    arrays, found = by_name(state), Arrays()
    links = list(_Names(agent, state, tensors).links())
    if strict:
        arrays = {name: np.broadcast_to(np.float32(0), x.shape) for name, x in arrays.items()}
    expected = [link.to_torch(arrays) for link in links]
    known = {name: x for part in expected for name, x in part.items()}
    for name, own in known.items():
        if name not in tensors and strict:
            raise UsageError(f"The parameters lack {name}, so they are for other networks.")
        if (shape := np.shape(tensors.get(name, own))) != own.shape:
            raise UsageError(f"{name} has the shape {shape} there, but {own.shape} in this model.")
        if not np.isfinite(tensors.get(name, own)).all():
            raise UsageError(f"{name} holds a NaN or an infinity.")
    if odd := tensors.keys() - known.keys() if strict else ():
        raise UsageError(f"The parameters hold {min(odd):.100}, which this model lacks.")
    for link, part in zip(links, expected, strict=True):
        if part.keys() & tensors.keys():
            for name, array in link.from_torch(part | dict(tensors)).items():
                array = np.asarray(array, np.float32)
                if strict and not np.array_equal(found.get(name, array), array):
                    raise UsageError("The actor and the critic must share one features_extractor.")
                found.setdefault(name, array)
    return found


class _Names:
    def __init__(
        self, agent: Any, state: AgentState, tensors: Mapping[str, Any] | None = None
    ) -> None:
        self._agent, self._state, self._tensors = agent, state, tensors or {}
        config, neural = agent.config, ActorCriticAgent | DQN | ContinuousAgent
        switches = "shared_backbone", "dueling", "score_candidates"
        own = any(getattr(config, name, False) for name in switches)
        own |= getattr(config, "recurrent", False) and config.recurrent_cell != "lstm"
        if own or not isinstance(agent, neural) or agent.task.encoder is not None:
            raise UsageError("Stable-Baselines3 has no policy with the networks of this agent.")
        self._features = _features(agent)

    def links(self) -> Iterator[Link]:
        agent = self._agent
        if isinstance(agent, ActorCriticAgent):
            yield from self._actor_critic(self._state.policy.network)
        elif isinstance(agent, DQN):
            name = "quantile_net" if isinstance(agent, QRDQN) else "q_net"
            order = np.arange(agent.task.flat_action_space.n * agent.atoms)
            order = order.reshape(agent.atoms, -1).T.ravel()  # Theirs has the actions innermost.
            for ours, theirs in ((_POLICY, name), (f"{_TRAINING}.target", f"{name}_target")):
                ours = yield from self._encoded(ours, theirs)
                *hidden, last = self._chain(ours, f"{theirs}.{name}", self._features)
                yield from (*hidden, last._replace(outputs=order))
        else:
            yield from self._continuous(self._state.learner.training)

    def _actor_critic(self, network: Any) -> Iterator[Link]:
        for role in ("", "pi_", "vf_"):
            yield from self._encoder(f"{_POLICY}.encoder", f"{role}features_extractor")
        features = self._features
        if isinstance(core := network.core, ActorCriticLSTM):
            for role in ("actor", "critic"):
                ours, part = f"{_POLICY}.core.{role}", getattr(core, role)
                if isinstance(part, Dense):
                    yield Linear(ours, ("critic.{}",), features)
                for at in range(len(part.inputs)) if isinstance(part, LSTM) else ():
                    first = Inputs() if at else features
                    yield Linear(f"{ours}.inputs.{at}", (f"lstm_{role}.{{}}_ih_l{at}",), first)
                    yield Linear(f"{ours}.recurrents.{at}", (f"lstm_{role}.{{}}_hh_l{at}",))
            features = Inputs()
        *hidden, last = self._chain(f"{_POLICY}.critic", "mlp_extractor.value_net", features)
        yield from (*hidden, last._replace(theirs=("value_net.{}",)))
        *hidden, last = self._chain(f"{_POLICY}.actor", "mlp_extractor.policy_net", features)
        doubled = np.size(self._tensors.get("action_net.bias", ())) == self._agent.num_outputs
        if isinstance(self._agent.task.action_space, spaces.MultiBinary) and not doubled:
            last = last._replace(outputs="flags")
        yield from (*hidden, last._replace(theirs=("action_net.{}",)))
        if self._agent.holds_noise or network.log_std is not None:
            yield Same(f"{_POLICY}{'.actor' * self._agent.holds_noise}.log_std", "log_std")

    def _continuous(self, training: Any) -> Iterator[Link]:
        agent = self._agent
        if isinstance(agent, SoftAgent):
            ours = yield from self._encoded(_POLICY, "actor")
            *hidden, last = self._chain(ours, "actor.latent_pi", self._features)
            heads = ("actor.mu.0.{}",) if agent.holds_noise else ("actor.mu.{}", "actor.log_std.{}")
            yield from (*hidden, last._replace(theirs=heads))
            yield from [Same(f"{ours}.log_std", "actor.log_std")] * agent.holds_noise
        else:
            for ours, theirs in ((_POLICY, "actor"), (f"{_TRAINING}.target_actor", "actor_target")):
                ours = yield from self._encoded(ours, theirs)
                yield from self._chain(ours, f"{theirs}.mu", self._features)
        (columns, scale), actions = self._features, np.arange(agent.action_size)
        inputs = Inputs(np.r_[columns, len(columns) + actions], np.r_[scale, np.ones(len(actions))])
        for field in (x for x in training._fields if x in ("critics", "targets", "target_critics")):
            theirs = "critic" if field == "critics" else "critic_target"
            ours = yield from self._encoded(f"{_TRAINING}.{field}", theirs)
            for index in range(agent.config.n_critics):
                yield from self._chain(f"{ours}.{index}", f"{theirs}.qf{index}", inputs)

    def _encoded(self, ours: str, theirs: str) -> Any:
        """Gives the links of any encoder, and returns the path of what follows it."""
        yield from self._encoder(f"{ours}.encoder", f"{theirs}.features_extractor")
        return f"{ours}.head" if any(self._agent.channels.is_image) else ours

    def _encoder(self, ours: str, theirs: str) -> Iterator[Link]:
        channels, widths = self._agent.channels, self._agent.config.cnn_channels
        for index, part in enumerate(itertools.compress(channels.layout.parts, channels.is_image)):
            own, name = f"{ours}.cnns.{index}", f"{theirs}.extractors.{part.name}"
            name = name.replace("{", "{{").replace("}", "}}") if part.path else theirs
            for at in range(len(widths)):
                inputs = Inputs(scale=1.0 if at else _scale(part.space))
                yield Linear(f"{own}.convs.{at}", (f"{name}.cnn.{2 * at}.{{}}",), inputs)
            size = by_name(self._state)[f"{own}.dense.layers.0.weight"].shape[0]
            columns = (
                np.arange(size).reshape(widths[-1], -1).T.ravel()
            )  # Their channels come first.
            yield Linear(f"{own}.dense.layers.0", (f"{name}.linear.0.{{}}",), Inputs(columns))

    def _chain(self, ours: str, theirs: str, inputs: Inputs) -> Sequence[Any]:
        """The layers under `ours`, in a `Sequential` that has an activation after each `Dense`."""
        links, place = list[Link](), 0
        for path, layer in _layers(self._state).items():
            if path.startswith(f"{ours}.") and isinstance(layer, Dense):
                links.append(Linear(path, (f"{theirs}.{place}.{{}}",), inputs))
                place, inputs = place + 2, Inputs()
            elif path.startswith(f"{ours}.") and isinstance(layer, BatchRenorm):
                links += [Same(f"{path}.{a}", f"{theirs}.{place}.{b}") for a, b in _RENORM.items()]
                place += 1
        return links


def _layers(tree: PyTree) -> dict[str, Any]:
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Dense | BatchRenorm))
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in found}


def _features(agent: Any) -> Inputs:
    """Theirs follow a Dict's own order, and a flattened image has its channels first."""
    channels, space = agent.channels, agent.task.observation_space
    pairs = sorted(zip(channels.layout.parts, channels.is_image, strict=True), key=lambda x: x[1])
    sizes = [agent.config.cnn_features if image else flat_size(x.space) for x, image in pairs]
    keys = list(space) if isinstance(space, spaces.Dict) else []
    ranks = [(keys.index(x.path[0]) if keys else 0, at) for at, (x, _) in enumerate(pairs)]
    columns, scale = [], []
    for (part, image), size, rank in zip(pairs, sizes, ranks, strict=True):
        own, shape = np.arange(size), part.space.shape
        if not image and _is_their_image(part.space) and np.argmin(shape):
            own = np.moveaxis(own.reshape(shape[2], *shape[:2]), 0, 2).ravel()
        columns.append(own + sum(n for n, other in zip(sizes, ranks, strict=True) if other < rank))
        scale.append(np.full(size, 1.0 if image else _scale(part.space)))
    return Inputs(np.concatenate(columns), np.concatenate(scale))


def _is_their_image(space: Any) -> bool:
    in_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3
    return in_bytes and bool(np.all(space.low == 0) and np.all(space.high == 255))


def _scale(space: Any) -> float:
    return pixel_max(space) / (255.0 if _is_their_image(space) else 1.0)

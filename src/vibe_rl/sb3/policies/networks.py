"""The networks that scripts call by name, such as `q_net` and `critic`."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax

from vibe_rl.algorithms.common.continuous import ContinuousAgent
from vibe_rl.algorithms.dqn import DQN
from vibe_rl.algorithms.qrdqn import QRDQN
from vibe_rl.errors import UsageError
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.sb3.tensor import Stationary, as_array, as_tensor, read_only
from vibe_rl.types import PyTree


def _q_values(agent: Any, policy: PyTree, network: PyTree, obs: PyTree) -> jax.Array:
    return agent.q_values(network, agent.inputs(policy.normalizer, obs))


def _quantiles(agent: Any, policy: PyTree, network: PyTree, obs: PyTree) -> jax.Array:
    return agent.quantiles(network, agent.inputs(policy.normalizer, obs)).swapaxes(1, 2)


def _actions(agent: Any, policy: PyTree, network: PyTree, obs: PyTree, key: Any) -> jax.Array:
    sampling = key is not None and hasattr(agent, "distribution")
    policy = policy._replace(network=network)
    return (agent.sample_policy if sampling else agent.act)(
        policy, None, obs, key if sampling else None
    )[0]


def _critics(agent: Any, policy: PyTree, network: PyTree, obs: PyTree, action: Any) -> Any:
    inputs = agent.inputs(policy.normalizer, obs)
    each = agent.critic_outputs(network, inputs, action.reshape(len(action), -1))
    return jax.numpy.stack(each, axis=1) if hasattr(agent.config, "n_quantiles") else tuple(each)


# Each one's kind of agent, its function, and the fields of the training state that may hold it.
NETWORKS: dict[str, tuple[type, Callable[..., Any], tuple[str, ...]]] = {
    "q_net": (DQN, _q_values, ()),
    "q_net_target": (DQN, _q_values, ("target",)),
    "quantile_net": (QRDQN, _quantiles, ()),
    "quantile_net_target": (QRDQN, _quantiles, ("target",)),
    "actor": (ContinuousAgent, _actions, ()),
    "actor_target": (ContinuousAgent, _actions, ("target_actor",)),
    "critic": (ContinuousAgent, _critics, ("critics",)),
    "critic_target": (ContinuousAgent, _critics, ("targets", "target_critics")),
}


class Network(Stationary):
    """Takes a batch of raw observations, and gives what torch's module of that name does."""

    _compiled: ClassVar = {function: jax.jit(function) for _, function, _ in NETWORKS.values()}

    def __init__(self, policy: Any, name: str) -> None:
        kind, function, self._fields = NETWORKS[name]
        if not isinstance(policy._agent, kind):
            raise AttributeError(f"A policy of {type(policy._agent).__name__} has no {name}.")
        self._policy, self._name, self._function = policy, name, function

    def __call__(self, obs: Any, actions: Any = None, *, deterministic: bool = False) -> Any:
        """A critic also takes `actions`, and an actor gives them. They run from -1 to 1."""
        policy, more = self._policy, list[Any]()
        if (model := vars(policy).get("_owner") and policy._owner()) is not None:
            policy = self._policy = model.policy  # A script may keep a network while it trains.
        if (actions is None) == (self._function is _critics):
            raise UsageError(
                f"{self._name} takes {'actions too' if actions is None else 'no actions'}."
            )
        if self._function is _critics:
            more = [jax.numpy.asarray(as_array(actions), "float32")]
        elif self._function is _actions:
            more = [None if deterministic else policy._rng.integers(2**32, size=2, dtype="uint32")]
        batch, _ = checked_batch(policy._agent.task, as_array(obs), None, jax.numpy)
        compiled = self._compiled[self._function]
        return as_tensor(compiled(policy._agent, policy._weights, self._network(), batch, *more))

    forward = __call__

    def state_dict(self) -> dict[str, Any]:
        prefix, found = f"{self._name}.", self._policy.state_dict()
        return {
            name.removeprefix(prefix): x for name, x in found.items() if name.startswith(prefix)
        }

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> None:
        own = {f"{self._name}.{name}": x for name, x in state_dict.items()}
        if strict and (missing := self.state_dict().keys() - state_dict.keys()):
            raise UsageError(f"The parameters of {self._name} lack {min(missing)}.")
        self._policy.load_state_dict(own, strict=False)

    def parameters(self) -> Any:
        return map(read_only, self.state_dict().values())

    def _network(self) -> PyTree:
        if not self._fields:
            return self._policy._weights.network
        training = self._policy._model(self._name)._state().learner.training
        for field in self._fields:
            if hasattr(training, field):
                return getattr(training, field)
        raise UsageError(f"{type(self._policy._agent).__name__} has no {self._name}.")

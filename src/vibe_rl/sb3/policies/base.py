"""A model's policy. The class chooses the network, and an instance is a `vibe_rl.Policy`."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.policy.file import Origin, read_policy
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.sb3.archive import existing
from vibe_rl.sb3.policies.distribution import Distribution
from vibe_rl.sb3.policies.networks import NETWORKS, Network
from vibe_rl.sb3.tensor import Stationary, Tensor, as_array, as_tensor, read_only
from vibe_rl.spaces.layout import at_path, is_nested, leaves, unpacked
from vibe_rl.spaces.nested_actions import members
from vibe_rl.types import PolicyOutputs, PyTree

_TORCH_PARTS = ("features_extractor", "mlp_extractor", "action_net", "value_net")


class BasePolicy(Policy, Stationary):
    """Its methods beyond `predict` take batches of raw observations, and give `Tensor`s."""

    def __init__(
        self, agent: Agent, weights: PyTree, origin: Origin, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(agent, weights, origin)
        self._rng, self._seeded = np.random.default_rng(rng), rng is not None
        self._owner: Any = None  # A weak reference to the model that this is a copy from.

    def __getattr__(self, name: str) -> Any:
        if name in NETWORKS:
            return Network(self, name)
        if name == "log_std" and isinstance(self._agent, ActorCriticAgent):
            network = self._weights.network
            if (found := getattr(network.actor, name, network.log_std)) is not None:
                return read_only(as_tensor(found))
        if name == "optimizer":
            raise AttributeError("A policy has no optimizer. Read or assign model.learning_rate.")
        advice = " Its torch modules are not here: see state_dict." if name in _TORCH_PARTS else ""
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{advice}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and vars(self).get("_owner"):
            raise UsageError(
                f"Assigning policy.{name} would have no effect, as model.policy is a copy. Assign "
                "the model's own arguments, such as model.learning_rate."
            )
        super().__setattr__(name, value)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: Any = "auto") -> Self:
        return cls(*read_policy(existing(path)))

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for an observation, or for a batch, and `state` as it was.

        A batch of Dict or Tuple actions is an array of them, which is what a VecEnv takes.
        """
        action = self(as_array(observation), action_masks, deterministic=deterministic)
        return self._for_a_vec_env(action), state

    def is_vectorized_observation(self, observation: Any) -> bool:
        layout = self._agent.task.layout
        return np.ndim(layout.pick(observation)[0]) > len(layout.parts[0].space.shape)

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        """The observation as a batch, and whether it was one already."""
        task = self._agent.task
        batch, single = checked_batch(task, as_array(observation), None, np)
        return as_tensor(task.layout.nest(unpacked(batch).parts)), not single

    def get_distribution(self, obs: Any, action_masks: Any = None) -> Distribution:
        return self._distribution(self._outputs(obs, None, action_masks))

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, ...]:
        """The actions, the values and the actions' log-probabilities."""
        actions = self.get_distribution(obs).get_actions(deterministic)
        return actions, *self.evaluate_actions(obs, actions)[:2]

    def predict_values(self, obs: Any) -> Tensor:
        return as_tensor(self._outputs(obs).value[:, None])

    def evaluate_actions(self, obs: Any, actions: Any, action_masks: Any = None) -> Any:
        """The values, the log-probabilities of `actions`, and the entropies."""
        return self._evaluated(self._outputs(obs, None, action_masks), actions)

    def scale_action(self, action: Any) -> np.ndarray:
        """From a Box's bounds to those of -1 and 1."""
        space = self.action_space
        return 2.0 * (action - space.low) / (space.high - space.low) - 1.0

    def unscale_action(self, scaled_action: Any) -> np.ndarray:
        space = self.action_space
        return space.low + (scaled_action + 1.0) / 2.0 * (space.high - space.low)

    def state_dict(self) -> dict[str, Tensor]:
        """Copies of the model's weights, with Stable-Baselines3's names and shapes."""
        return self._model("state_dict").get_parameters()["policy"]

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> None:
        """Change the weights of the model, and of this copy."""
        model = self._model("load_state_dict")
        model._set({"policy": as_array(state_dict)}, strict=strict, whole=False)
        Policy.__init__(self, *parts_of(model.policy))
        self._rng, self._seeded = model._rng, True

    def parameters(self) -> Iterator[Tensor]:
        return (weights for _, weights in self.named_parameters())

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Read-only copies. A shared extractor is there only once."""
        found = self.state_dict().items()
        return ((name, read_only(x)) for name, x in found if not name.startswith(("pi_", "vf_")))

    def parameters_to_vector(self) -> np.ndarray:
        return np.concatenate([weights.numpy().ravel() for weights in self.parameters()])

    def load_from_vector(self, vector: Any) -> None:
        own = dict(self.named_parameters())
        ends, vector = np.cumsum([x.size for x in own.values()]), np.ravel(as_array(vector))
        if len(vector) != ends[-1]:
            raise UsageError(f"The policy has {ends[-1]:,} parameters, not {len(vector):,}.")
        parts = zip(own.items(), np.split(vector, ends[:-1]), strict=True)
        self.load_state_dict({name: x.reshape(old.shape) for (name, old), x in parts}, strict=False)

    def _model(self, what: str) -> Any:
        if (model := vars(self).get("_owner") and self._owner()) is None:
            raise UsageError(f"{what} needs the model that this policy came from. Keep or load it.")
        return model

    def _outputs(self, obs: Any, memory: Any = None, masks: Any = None) -> Any:
        if not isinstance(self._agent, ActorCriticAgent):
            raise UsageError("Only the policies of PPO and A2C have this. Call q_net or critic.")
        batch = self.obs_to_tensor(obs)[0]
        masks = None if masks is None else np.atleast_2d(as_array(masks))
        return self._run(_outputs, self._checked(as_array(batch), memory, masks))

    def _distribution(self, outputs: PolicyOutputs) -> Distribution:
        return Distribution(self._agent, outputs.distribution, self._rng)

    def _evaluated(self, outputs: Any, actions: Any) -> tuple[Tensor, Tensor, Tensor]:
        found = self._distribution(outputs)
        return as_tensor(outputs.value[:, None]), found.log_prob(actions), found.entropy()

    def _for_a_vec_env(self, action: Any) -> Any:
        if not is_nested(self.action_space):
            return np.asarray(action)
        part = leaves(self.action_space)[0]
        batched = np.ndim(first := at_path(action, part.path)) > len(part.space.shape)
        return members(action, len(first)) if batched else action


def _outputs(agent: Agent, weights: PyTree, memory: Any, obs: PyTree) -> PolicyOutputs:
    return agent.policy_outputs(weights, memory, obs)


class MlpPolicy(BasePolicy):
    """Flattens the observation."""


class CnnPolicy(BasePolicy):
    """Reads an image with a CNN."""


class MultiInputPolicy(BasePolicy):
    """Joins the keys of a Dict, after a CNN for each image."""


def policy_class(policy: Any, known: Mapping[str, type[BasePolicy]]) -> type[BasePolicy]:
    """From a name, or from a class of that name, so that no other package's is ever used."""
    name = getattr(policy, "__name__", policy)
    if not isinstance(name, str) or name not in known:
        hint = suggestion(str(name), known)
        raise UsageError(
            f"There is no policy {name!r:.60}. {hint} For a network of your own, pass an encoder "
            "to vibe_rl.train."
        )
    return known[name]

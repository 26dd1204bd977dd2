"""A model's policy. The class chooses the network, and an instance is a `vibe_rl.Policy`."""

import os
from typing import Any, Self

import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.policy.file import Origin, read_policy
from vibe_rl.policy.policy import Policy
from vibe_rl.sb3.archive import existing
from vibe_rl.spaces.layout import at_path, is_nested, leaves
from vibe_rl.spaces.nested_actions import members
from vibe_rl.types import PyTree

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


class BasePolicy(Policy):
    def __init__(
        self, agent: Agent, weights: PyTree, origin: Origin, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(agent, weights, origin)
        self._rng, self._seeded = np.random.default_rng(rng), rng is not None
        self._of_a_model = rng is not None

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and vars(self).get("_of_a_model"):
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
        action = self(observation, action_masks, deterministic=deterministic)
        if not is_nested(self.action_space):
            return np.asarray(action), state
        part = leaves(self.action_space)[0]
        batched = np.ndim(first := at_path(action, part.path)) > len(part.space.shape)
        return members(action, len(first)) if batched else action, state


class MlpPolicy(BasePolicy):
    """Flattens the observation."""


class CnnPolicy(BasePolicy):
    """Reads an image with a CNN."""


class MultiInputPolicy(BasePolicy):
    """Joins the keys of a Dict, after a CNN for each image."""


def policy_class(policy: Any) -> type[BasePolicy]:
    """From a name, or from a class of that name, so that no other package's is ever used."""
    known = {kind.__name__: kind for kind in (MlpPolicy, CnnPolicy, MultiInputPolicy)}
    name = getattr(policy, "__name__", policy)
    if not isinstance(name, str) or name not in known:
        hint = suggestion(str(name), known)
        raise UsageError(
            f"There is no policy {name!r:.60}. {hint} For a network of your own, pass an encoder "
            "to vibe_rl.train."
        )
    return known[name]

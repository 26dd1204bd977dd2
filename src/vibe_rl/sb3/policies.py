"""A model's policy. The class chooses the network, and an instance is a `vibe_rl.Policy`."""

import functools
import os
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from vibe_rl.algorithms.base import Agent, Task
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.policy.arguments import checked_batch
from vibe_rl.policy.file import read_policy
from vibe_rl.policy.policy import Origin, Policy
from vibe_rl.sb3.archive import existing
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import PyTree

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


@functools.lru_cache(maxsize=16)
def _sampler(kind: type[Agent], config: Any, task: Task, tree: Any) -> Callable[..., jax.Array]:
    agent = kind(config, task)

    def sample(leaves: list[jax.Array], obs: PyTree, key: jax.Array) -> jax.Array:
        noise = agent.noise(key, (len(unpacked(obs).parts[0]),))
        return agent.act(jax.tree.unflatten(tree, leaves), None, obs, noise)[0]

    return jax.jit(sample)


class BasePolicy(Policy):
    def __init__(
        self, agent: Agent, weights: PyTree, origin: Origin, rng: np.random.Generator | None = None
    ) -> None:
        super().__init__(agent, weights, origin)
        self._rng = np.random.default_rng(rng)
        self._sample = _sampler(type(agent), agent.config, agent.task, jax.tree.structure(weights))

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
    ) -> tuple[np.ndarray, Any]:
        """The action for an observation, or for a batch, and `state` as it was."""
        if deterministic:
            return np.asarray(self(observation, action_masks)), state
        batch, single = checked_batch(self._agent.task, observation, action_masks, np)
        key = self._rng.integers(2**32, size=2, dtype=np.uint32)
        actions = self._decode(np.asarray(self._sample(self._leaves, batch, key)))
        return actions[0, ...] if single else actions, state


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

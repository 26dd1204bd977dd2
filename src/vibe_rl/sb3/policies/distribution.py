"""One of our action distributions, with the names that scripts use on Stable-Baselines3's."""

import types
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import MultiBinary

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.nn.distributions import Categorical, Gaussian, MultiCategorical
from vibe_rl.sb3.tensor import Tensor, as_array, as_tensor
from vibe_rl.spaces.masks import choices


class Distribution:
    """Of a batch of actions. As in Stable-Baselines3, a Box's are not yet clipped to its bounds."""

    def __init__(self, agent: Agent, ours: Any, rng: np.random.Generator) -> None:
        self._space, self._rng = agent.task.action_space, rng
        if isinstance(ours, Gaussian):  # The first release's models act from -1 to 1.
            radius, centre = (np.reshape(x, (1, -1)) for x in _units(agent))
            ours = Gaussian(ours.mean * radius + centre, ours.log_std + np.log(radius))
        elif isinstance(ours, MultiCategorical):
            ours = ours._replace(counts=choices(self._space))  # Compiled code made them arrays.
        elif not isinstance(ours, Categorical):
            raise UsageError(
                f"There is no such distribution of {self._space}. Use policy.log_prob."
            )
        self._ours = ours

    @property
    def distribution(self) -> Any:
        """The parameters under torch's names. For MultiDiscrete actions, it is a list of those."""
        ours = self._ours
        if isinstance(ours, Gaussian):
            mean, std = as_tensor(ours.mean), as_tensor(np.exp(ours.log_std))
            return types.SimpleNamespace(
                mean=mean, loc=mean, stddev=std, scale=std, variance=std**2
            )
        counts = np.array(choices(self._space))
        logits = np.split(np.asarray(ours.logits), counts.cumsum()[:-1], axis=1)
        each = [as_tensor(jax.nn.log_softmax(own)) for own in logits]
        if isinstance(self._space, MultiBinary):
            on, off = (as_tensor(np.stack(each, axis=1)[..., flag]) for flag in (1, 0))
            return types.SimpleNamespace(logits=on - off, probs=on.exp())
        found = [types.SimpleNamespace(logits=own, probs=own.exp()) for own in each]
        return found[0] if isinstance(ours, Categorical) else found

    def log_prob(self, actions: Any) -> Tensor:
        like = self._ours.mode()
        actions = np.asarray(as_array(actions)).reshape(like.shape) - self._start
        return as_tensor(self._ours.log_prob(actions.astype(like.dtype)))

    def entropy(self) -> Tensor:
        return as_tensor(self._ours.entropy())

    def sample(self) -> Tensor:
        return as_tensor(np.asarray(self._ours.sample(self._key())) + self._start)

    def mode(self) -> Tensor:
        return as_tensor(np.asarray(self._ours.mode()) + self._start)

    def get_actions(self, deterministic: bool = False) -> Tensor:
        return self.mode() if deterministic else self.sample()

    @property
    def _start(self) -> Any:
        return np.ravel(self._space.start) if hasattr(self._space, "start") else 0

    def _key(self) -> np.ndarray:
        return self._rng.integers(2**32, size=2, dtype=np.uint32)


def _units(agent: Agent) -> tuple[np.ndarray, np.ndarray]:
    decoder: Any = agent.action_decoder
    radius = np.where(decoder.radius > 0, decoder.radius, 1)
    return radius.astype(np.float32), decoder.centre.astype(np.float32)

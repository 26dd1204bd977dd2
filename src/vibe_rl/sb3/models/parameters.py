"""A model's weights under Stable-Baselines3's names, for `get_parameters` and `set_parameters`."""

import abc
import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from vibe_rl.algorithms.base import state_shapes
from vibe_rl.errors import UsageError
from vibe_rl.policy.sb3_zip import is_sb3_zip, read_weights
from vibe_rl.policy.torch_names import from_state_dict, to_state_dict
from vibe_rl.sb3 import archive
from vibe_rl.sb3.models import saving
from vibe_rl.sb3.models.assignments import Assignable
from vibe_rl.sb3.tensor import as_array, as_tensor
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState

log = logging.getLogger("vibe_rl")

# The entries beside "policy", and where in the state their arrays are. Those keep our names.
_GROUPS = {
    "policy.optimizer": ("learner.optimizer.", "learner.training.optimizer."),
    "actor.optimizer": ("learner.training.actor_optimizer.",),
    "critic.optimizer": ("learner.training.critic_optimizer.",),
    "ent_coef_optimizer": ("learner.training.alpha_optimizer.",),
    "statistics": ("policy.normalizer.", "policy.mask_model."),
}
_LOG_ALPHA = "learner.training.log_alpha"


class WithParameters(Assignable):
    _stored: archive.Arrays  # Of a loaded model, until it has an environment.

    @property
    @abc.abstractmethod
    def policy(self) -> Any: ...

    @abc.abstractmethod
    def _keep_policy(self, agent: Any, weights: Any, origin: Any) -> None: ...

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        """Copies. `"policy"` is the state dict that Stable-Baselines3's policy would have."""
        state = self._state()
        found = {"policy": to_state_dict(self.policy._agent, state), **_grouped(by_name(state))}
        return as_tensor(found)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto"
    ) -> None:
        """Take what `get_parameters` gave, or a saved model. Either may be Stable-Baselines3's."""
        if isinstance(load_path_or_dict, Mapping):
            self._set(as_array(load_path_or_dict), strict=exact_match, whole=exact_match)
            return
        with archive.on_disk(load_path_or_dict) as path:
            if is_sb3_zip(path):
                self._take_from_sb3(read_weights(path), strict=exact_match, temperature=False)
                return
            _, policy, arrays = saving.load(path, None)
        found = to_state_dict(policy.agent, _filled(state_shapes(policy.agent), arrays))
        self._set({"policy": found, **_grouped(arrays)}, strict=exact_match, whole=exact_match)

    def _take_from_sb3(
        self, tensors: archive.Arrays, *, strict: bool = True, temperature: bool = True
    ) -> None:
        log_alpha, _ = (tensors.pop(name, None) for name in ("log_ent_coef", "ent_coef_tensor"))
        self._set({"policy": tensors}, strict=strict, whole=False)
        if temperature and log_alpha is not None and self.policy._agent.config.autotune_alpha:
            self._take({_LOG_ALPHA: log_alpha.reshape(())})

    def _set(self, given: Mapping[str, Any], *, strict: bool, whole: bool) -> None:
        state = self._state()
        own = _grouped(by_name(state))
        for name in given.keys() - {"policy", *_GROUPS}:
            raise UsageError(f"The parameters hold {name!r:.60}, which is no part of a model.")
        if whole and (missing := {"policy", *own} - {*given, "statistics"}):
            raise UsageError(f"The parameters lack {min(missing)}. Pass exact_match=False.")
        arrays = {}
        if "policy" in given:
            arrays = from_state_dict(self.policy._agent, state, given["policy"], strict=strict)
        for name in given.keys() - {"policy"}:
            theirs, ours = given[name], own.get(name, {})
            if _shapes(theirs) == _shapes(ours):
                arrays |= {key: np.asarray(x, ours[key].dtype) for key, x in theirs.items()}
            elif name == "statistics" and strict:
                raise UsageError(
                    "The parameters come with other statistics than this model has. Give both "
                    "models a VecNormalize or neither, and environments with the same masks."
                )
            else:
                log.info("The state of %s does not fit, so the model keeps its own.", name)
        self._take(arrays)

    def _take(self, arrays: archive.Arrays) -> None:
        if self._session:
            self._session.take(arrays)
            return
        self._stored = self._stored | arrays
        self._keep_policy(self.policy._agent, self._state().policy, self.policy._origin)

    def _state(self) -> AgentState:
        if self._session:
            return self._session.state
        return _filled(state_shapes(self.policy._agent), self._stored)


def _filled(shapes: AgentState, arrays: archive.Arrays) -> AgentState:
    leaves = [arrays.get(name, shape) for name, shape in by_name(shapes).items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _grouped(arrays: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    groups = {
        group: {name: x for name, x in arrays.items() if name.startswith(prefixes)}
        for group, prefixes in _GROUPS.items()
    }
    return {group: found for group, found in groups.items() if found}


def _shapes(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(x, "shape", None) for name, x in arrays.items()}
